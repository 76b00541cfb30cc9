-- Changes one entry if it still has its old value. The empty string stands for absence.
local entries, revision = unpack(KEYS)
local name, old, new, next_revision = unpack(ARGV)

-- A repeat, sent because the first reply was lost.
if redis.call('GET', revision) == next_revision then return 1 end
if (redis.call('HGET', entries, name) or '') ~= old then return 0 end
if new == '' then redis.call('HDEL', entries, name) else redis.call('HSET', entries, name, new) end
redis.call('SET', revision, next_revision)
return 1
