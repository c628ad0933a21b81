-- One task's state in this run.
local value = call('HGET', place(input))
local number = value and tonumber(value)
local owner = call('GET', prefix .. 'lease:' .. input)
if not value then return cmsgpack.pack('unknown') end
if not number then return cmsgpack.pack('failed') end
if number >= 0 then return cmsgpack.pack('done') end
if select(2, unqueued(number)) == MISSING then return cmsgpack.pack('missing') end
return cmsgpack.pack(owner and call('EXISTS', prefix .. 'holder:' .. owner:match('^(.*):')) == 1 and 'in_flight' or 'queued')
