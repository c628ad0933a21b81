-- Marks tasks queued, once the broker has confirmed them.
adopt_run(input.run)
local revisit = input.revisit or fleet_revisits()
for _, key, host, depth, level, twin in rows, ARGV[3], 0 do
  local bucket, field = place(key)
  if call('HSETNX', bucket, field, queued(depth, level, 0)) == 1 then
    count_open(host, level, 1)
  elseif revisit then
    enter(bucket, field, call('HGET', bucket, field), host, depth, level, true)
  end
  shadow(twin)
end
save_counts()
return cmsgpack.pack(nil)
