-- Applies one gateway's batch. Its sequence number makes a repeat harmless.
local applied, log = unpack(KEYS)
local prefix, batch = ARGV[1], cjson.decode(ARGV[2])

if (tonumber(redis.call('GET', applied)) or 0) >= batch.sequence then return end
redis.call('SET', applied, batch.sequence, 'EX', 86400)

for _, item in ipairs(batch.releases) do
  release(prefix .. 'holds:' .. item.key, prefix .. 'held:' .. item.key, item.hold)
  if item.tokens ~= '0' then count(prefix .. 'tokens:' .. item.key, item.second, item.tokens) end
end

for _, row in ipairs(batch.usage) do
  redis.call('ZADD', prefix .. 'days', row.day, row.day)
  for column, amount in ipairs(row.counts) do
    if amount ~= '0' then redis.call('HINCRBY', prefix .. 'usage:' .. row.day, (column - 1) .. row.name, amount) end
  end
  redis.call('HINCRBY', prefix .. 'spend:' .. row.key, row.day, row.cost)
  redis.call('HINCRBY', prefix .. 'spend:' .. row.key, 'total', row.cost)
end

for _, record in ipairs(batch.records) do redis.call('XADD', log, '*', 'record', record) end
redis.call('XTRIM', log, 'MAXLEN', batch.max_records)
redis.call('XTRIM', log, 'MINID', batch.oldest)
