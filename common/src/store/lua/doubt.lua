-- The queues are empty, but the ledger cannot vouch that no task is between two of them. Returns how much longer
-- they must stay so. At zero, what the ledger still awaits is written off.
local activity = meta_number('activity')
if activity ~= input.activity then return cmsgpack.pack(input.settle_time) end
if meta_number('quiet_since') == 0 or meta_number('quiet_activity') ~= activity then
  call('HSET', META, 'quiet_since', floor(now), 'quiet_activity', activity)
end
local left = max(0, meta_number('quiet_since') + input.settle_time - floor(now))
if left == 0 then
  call('HDEL', META, 'lost')
  call('UNLINK', run_prefix .. 'open', run_prefix .. 'backlog')
end
return cmsgpack.pack(left)
