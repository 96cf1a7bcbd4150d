require "logger"
require "active_support"
require "active_support/cache"
require_relative "harness"

# Rails turns a failure into a miss. The harness needs to tell the two apart.
remember = ->(exception:, **) { Thread.current[:failure] = exception }
cache = ActiveSupport::Cache.lookup_store(:redis_cache_store, url: ENV["REDIS_URL"], error_handler: remember)

def checked(result) = Thread.current[:failure] ? raise(Thread.current[:failure]) : result

serve set: ->(key, value) { checked cache.write(key, value) },
      get: ->(key, _) { checked cache.read(key) },
      fetch: ->(key, value) { checked cache.fetch(key) { value } }
