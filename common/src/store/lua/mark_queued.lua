-- Marks tasks queued, or packed, once the broker has confirmed them.
adopt_run(input.run)
local has_max_depth = input.has_max_depth or fleet_has_max_depth()
local top, sampled = -1, {}
for mark in each_mark() do
  local bucket, field = place(mark.key)
  local level = input.packed and PACKED or mark.level
  local is_waiting = call('HSETNX', bucket, field, queued(mark.depth, level, 0)) == 1
  if is_waiting then
    count_open(mark.host, level, 1)
  else
    local before = call('HGET', bucket, field)
    local after = enter(bucket, field, before, mark.host, mark.depth, level, has_max_depth)
    -- A link has had its chance to be sampled when it was packed.
    is_waiting = (tonumber(after) or 0) < 0 and select(2, unqueued(min(tonumber(before) or -1, -1))) ~= PACKED
  end
  if is_waiting and mark.sample then
    local n = #sampled
    sampled[n + 1], sampled[n + 2] = mark.key, mark.sample
  end
  top = max(top, mark.level)
  stand_in_for(mark.unforced_key)
end
if input.packed and top > (tonumber(call('GET', run_prefix .. 'packed-top')) or -1) then
  call('SET', run_prefix .. 'packed-top', top)
end
call_many('HSET', run_prefix .. 'sample', sampled)
save_counts()
return cmsgpack.pack(nil)
