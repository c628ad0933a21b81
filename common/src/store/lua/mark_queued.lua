-- Marks tasks queued, once the broker has confirmed them.
adopt_run(input.run)
local revisit = input.revisit or fleet_revisits()
for mark in each_mark() do
  local bucket, field = place(mark.key)
  if call('HSETNX', bucket, field, queued(mark.depth, mark.level, 0)) == 1 then
    count_open(mark.host, mark.level, 1)
  elseif revisit then
    enter(bucket, field, call('HGET', bucket, field), mark.host, mark.depth, mark.level, true)
  end
  stand_in_for(mark.unforced_key)
end
save_counts()
return cmsgpack.pack(nil)
