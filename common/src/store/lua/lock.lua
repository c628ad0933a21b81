-- Takes or renews a lock; with no time, gives it back. Says whether it was the caller's to take.
local key = prefix .. 'lock:' .. input.name
local owner = call('GET', key)
if owner and owner ~= input.owner then return cmsgpack.pack(false) end
if input.time > 0 then call('SET', key, input.owner, 'PX', input.time) else call('DEL', key) end
return cmsgpack.pack(true)
