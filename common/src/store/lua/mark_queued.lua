-- Marks tasks queued, or packed, once the broker has confirmed them.
adopt_run(input.run)
local revisit = input.revisit or fleet_revisits()
local top = -1
for mark in each_mark() do
  local bucket, field = place(mark.key)
  local level = input.packed and PACKED or mark.level
  if call('HSETNX', bucket, field, queued(mark.depth, level, 0)) == 1 then
    count_open(mark.host, level, 1)
  else
    enter(bucket, field, call('HGET', bucket, field), mark.host, mark.depth, level, revisit)
  end
  top = max(top, mark.level)
  stand_in_for(mark.unforced_key)
end
if input.packed and top > (tonumber(call('GET', run_prefix .. 'packed-top')) or -1) then
  call('SET', run_prefix .. 'packed-top', top)
end
save_counts()
return cmsgpack.pack(nil)
