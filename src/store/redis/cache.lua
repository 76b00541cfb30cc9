-- Stores a reply, then evicts the oldest while they are stale or too many. One hash has all the
-- bodies and one sorted set their expiry, so that clearing the cache is a single command.
local bodies, expiry, size = unpack(KEYS)
local key, body, expires, now, capacity = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])

local total = redis.call('INCRBY', size, #body - redis.call('HSTRLEN', bodies, key))
redis.call('HSET', bodies, key, body)
redis.call('ZADD', expiry, expires, key)

while true do
  local oldest = redis.call('ZRANGE', expiry, 0, 0, 'WITHSCORES')
  if #oldest == 0 or (total <= capacity and tonumber(oldest[2]) > now) then return end
  total = redis.call('DECRBY', size, redis.call('HSTRLEN', bodies, oldest[1]))
  redis.call('HDEL', bodies, oldest[1])
  redis.call('ZREM', expiry, oldest[1])
end
