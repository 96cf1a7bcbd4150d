# A thread for each worker. See worker_test.go.
require "logger"
require "socket"
require "active_support"
require "active_support/cache"
require "active_support/core_ext"

# Rails turns a failure into a miss. The test needs to tell the two apart.
def new_store
  remember = ->(exception:, **) { Thread.current[:failure] = exception }
  ActiveSupport::Cache.lookup_store(:redis_cache_store, url: ENV["REDIS_URL"], error_handler: remember)
end

SHARED = new_store

def visit(cache, user, session)
  require "action_dispatch"
  require "rack/attack"
  Rack::Attack.cache.store = cache
  Rack::Attack.throttle("req/ip", limit: 100, period: 60, &:ip)
  page = lambda do |env|
    env["rack.session"]["visits"] = env["rack.session"]["visits"].to_i + 1
    [200, {}, []]
  end
  app = Rack::Attack.new(ActionDispatch::Cookies.new(ActionDispatch::Session::CacheStore.new(page, cache:)))
  request = { "REMOTE_ADDR" => "127.0.0.#{user}", "HTTP_COOKIE" => "_session_id=#{session}" }
  Rack::MockRequest.new(app).get("/", request).headers["Set-Cookie"].to_s[/_session_id=(\h+)/, 1] || session
end

def answer(socket, cache, op, keys)
  key = keys.first
  expires_in = key.include?("brief") ? 1 : 300
  compute = lambda do |name|
    socket.puts "compute #{name}"
    serve(socket, cache)
  end
  case op
  when "fetch" then cache.fetch(key, expires_in:, &compute)
  when "crowded" then SHARED.fetch(key, expires_in:, &compute)
  when "many" then cache.fetch_multi(*keys, expires_in:, &compute).values.join(" ")
  when "get" then cache.read(key)
  when "lock" then cache.write(key, "held", unless_exist: true, expires_in:)
  when "throttle" then cache.increment(key, 1, expires_in:) <= keys.last.to_i
  when "visit" then visit(cache, *keys)
  when "delete" then cache.delete(key)
  when "clear" then cache.clear
  else raise ArgumentError, op
  end
end

def serve(socket, cache)
  loop do
    op, *keys = socket.readline.split
    return keys.first if op == "return"

    socket.puts "began"
    value = answer(socket, cache, op, keys)
    failure, Thread.current[:failure] = Thread.current[:failure], nil
    socket.puts failure ? "failed #{failure.inspect}" : "ok #{value}"
  end
end

listener = TCPServer.new("127.0.0.1", ENV["PORT"])
loop do
  Thread.new(listener.accept) do |socket|
    socket.setsockopt(:TCP, :NODELAY, true)
    cache = new_store # a connection of its own, as a forked worker has, or a thread with a large enough pool
    serve(socket, cache)
  rescue EOFError, SystemCallError
    cache.redis.close
  ensure
    socket.close
  end
end
