require "logger"
require "active_support"
require "active_support/cache"
require_relative "harness"

# Rails turns a failure into a miss. Raising it lets the harness tell the two apart.
cache = ActiveSupport::Cache.lookup_store(:redis_cache_store, url: ENV["REDIS_URL"], error_handler: ->(exception:, **) { raise exception })

serve set: ->(key, value) { cache.write(key, value) },
      get: ->(key, _) { cache.read(key) },
      fetch: ->(key, value) { cache.fetch(key) { value } }
