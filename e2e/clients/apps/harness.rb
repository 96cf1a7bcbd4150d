# Answers the harness's requests, each on a thread of its own. See internal/harness.
$stdout.sync = true

def serve(**operations)
  $stdin.each_line do |line|
    Thread.new(*line.split) do |op, key, id|
      $stdout.write "ok #{id} #{operations.fetch(op.to_sym).call(key, id)}\n"
    rescue => e
      $stdout.write "failed #{id} #{e.inspect}\n"
    end
  end
end
