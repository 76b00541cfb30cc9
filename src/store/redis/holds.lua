-- Put before admit.lua and settle.lua. A hold is the member "id:tokens:cost" of a sorted set, scored
-- by when it lapses; a hash beside the set has their sums. Amounts stay text, which Lua cannot round.
local function amounts(hold)
  return string.match(hold, ':(%d+):(%d+)$')
end

local function release(holds, held, hold)
  if redis.call('ZREM', holds, hold) == 0 then return end
  if redis.call('EXISTS', holds) == 0 then return redis.call('DEL', held) end
  local tokens, cost = amounts(hold)
  if tokens ~= '0' then redis.call('HINCRBY', held, 'tokens', '-' .. tokens) end
  if cost ~= '0' then redis.call('HINCRBY', held, 'cost', '-' .. cost) end
end

local function count(window, second, amount)
  redis.call('HINCRBY', window, second, amount)
  redis.call('EXPIRE', window, 120)
end

