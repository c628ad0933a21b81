-- A worker says how it is, and hears what the operator and the fleet want of it.
if input.paused then call('HSETNX', META, 'paused', 1) end
adopt_run(input.run)
register(input.report, input.lease_time)
call('HSETNX', META, 'rules', input.rules)
call('HSETNX', META, 'limits', input.limits)
for name, change in pairs(input.totals) do call('HINCRBY', prefix .. 'totals', name, change) end
for name, change in pairs(input.fields) do call('HINCRBY', run_prefix .. 'fields', name, change) end

-- One worker at a time calls parked tasks back. If it dies, the request stands and another takes it.
local RECALLER = prefix .. 'recaller'
if input.recalled > meta_number('recalled') then call('HSET', META, 'recalled', input.recalled) end
local recall = meta_number('recall')
if input.recalling then
  call('SET', RECALLER, 1, 'PX', 5000)
  recall = nil
elseif recall <= meta_number('recalled') or not call('SET', RECALLER, 1, 'NX', 'PX', 5000) then
  recall = nil
end
-- To read every report at every beat would cost a large fleet too much.
local workers = call('HLEN', WORKERS)
if workers < 8 then workers = #live_workers() end
return cmsgpack.pack({
  now = floor(now), run = run, paused = meta_number('paused') == 1, stop = meta_number('stop'),
  epoch = meta_number('epoch'), limits = call('HGET', META, 'limits'), recall = recall, open = total_open(),
  activity = meta_number('activity'), workers = workers,
})
