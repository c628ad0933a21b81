-- Ends a task's reservations. If its record is safe, each target counts as done, and so does a link to one that was
-- queued meanwhile. If not, each is free for a link or for another redirect.
local TARGETS, LEASES, depth = run_prefix .. 'targets', run_prefix .. 'leases', max(input.depth, 1)
for _, target in ipairs(input.targets) do
  local key, host = target[1], target[2]
  local lease = call('HGET', LEASES, key)
  local is_reserved = lease and lease:find('^kept:0:')
  if is_reserved then call('HDEL', LEASES, key) end
  local bucket, field = place(key)
  local value = call('HGET', bucket, field)
  if not input.fetched then
    if call('HGET', TARGETS, key) == input.task then call('HDEL', TARGETS, key) end
  elseif not value then
    call('HSET', bucket, field, '0' .. depth)
  elseif is_reserved and (tonumber(value) or 0) < 0 then
    local nearest, level = unqueued(value)
    if not is_news('0' .. depth, nearest, fleet_has_max_depth()) then
      call('HSET', bucket, field, '0' .. depth)
      count_open(host, level, -1)
    end
  end
end
save_counts()
return cmsgpack.pack(nil)
