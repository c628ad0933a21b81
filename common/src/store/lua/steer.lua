-- An operator's order to every worker. A stop is a time, so that it still grows after Redis has lost the last one.
if input == 'stop' then
  call('HSET', META, 'stop', floor(now))
else
  call('HSET', META, 'paused', input == 'pause' and 1 or 0)
end
return cmsgpack.pack(nil)
