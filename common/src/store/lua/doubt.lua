-- The queues are empty, but the ledger cannot vouch that no task is between two of them. Returns how much longer
-- they must stay so.
local activity = meta_number('activity')
if activity ~= input.activity then return cmsgpack.pack(input.settle_time) end
if meta_number('quiet_since') == 0 or meta_number('quiet_activity') ~= activity then
  call('HSET', META, 'quiet_since', floor(now), 'quiet_activity', activity)
end
return cmsgpack.pack(max(0, meta_number('quiet_since') + input.settle_time - floor(now)))
