-- The queues have stayed empty, so what the ledger still awaits will not come. This marks it as missing in some of the
-- ledger's hashes, and after the last ends the wait. It says false, and does nothing, if the crawl has moved meanwhile.
if meta_number('activity') ~= input.activity then return cmsgpack.pack(false) end
local missing = 0
for number = input.first, input.last do
  local bucket = run_prefix .. string.format('%05x', number)
  local flat = call('HGETALL', bucket)
  for i = 1, #flat, 2 do
    local value = tonumber(flat[i + 1]) or 0
    local depth, level = unqueued(value)
    if value < 0 and level ~= MISSING then
      call('HSET', bucket, flat[i], queued(depth, MISSING, 0))
      missing = missing + 1
    end
  end
end
add(run_prefix .. 'counts', 'missing', missing)
if input.is_last then
  call('HDEL', META, 'lost')
  call('UNLINK', run_prefix .. 'open', run_prefix .. 'backlog')
end
return cmsgpack.pack(true)
