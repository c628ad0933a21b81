-- Sets the limits that every worker holds to. Parked tasks were planned for the old ones, so they are called back.
local old = call('HGET', META, 'limits')
call('HSET', META, 'limits', input)
if old and old ~= input then recall('*') end
return cmsgpack.pack(nil)
