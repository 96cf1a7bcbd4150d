require "sidekiq"
require_relative "harness"

class Job
  include Sidekiq::Job

  def perform(id) = $stdout.write("ran #{id}\n")
end

serve enqueue: ->(_, id) { Job.perform_async(id) } unless Sidekiq.server?
