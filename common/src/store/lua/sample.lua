-- Goes on through the sample of open tasks from a cursor. Returns the next cursor, and the tasks that still wait.
local scanned, waiting = call('HSCAN', run_prefix .. 'sample', input, 'COUNT', 2000), {}
for i = 1, #scanned[2], 2 do
  local key = scanned[2][i]
  local value, lease = call('HGET', place(key)), call('HGET', run_prefix .. 'leases', key)
  local is_open = not value or (tonumber(value) or 0) < 0 and select(2, unqueued(value)) ~= MISSING
  if is_open and not (lease and call('EXISTS', prefix .. 'holder:' .. lease:match('^(.*):')) == 1) then
    waiting[#waiting + 1] = scanned[2][i + 1]
  end
end
return cmsgpack.pack({ scanned[1], waiting })
