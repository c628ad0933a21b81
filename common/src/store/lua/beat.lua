-- A worker says how it is, and hears what the operator and the fleet want of it.
adopt_run(input.run)
register(input.report, input.lease_time)
call('HSETNX', META, 'rules', input.rules)
call('HSETNX', META, 'limits', input.limits)
for name, change in pairs(input.totals) do call('HINCRBY', prefix .. 'totals', name, change) end
keep_notes(input.notes)

-- One worker at a time calls parked tasks back. If it dies, the request stands and another takes it.
local RECALLER, recall_due = prefix .. 'recaller', nil
if input.recalled > meta_number('recalled') then
  call('HSET', META, 'recalled', input.recalled)
  call('ZREMRANGEBYSCORE', prefix .. 'recalls', 0, input.recalled)
  call('DEL', RECALLER)
end
if input.recalling then
  call('SET', RECALLER, 1, 'PX', 5000)
elseif meta_number('recall') > meta_number('recalled') and call('SET', RECALLER, 1, 'NX', 'PX', 5000) then
  recall_due = { number = meta_number('recall'), hosts = call('ZRANGE', prefix .. 'recalls', 0, -1) }
end

local open, ahead_of_packs = numbers(run_prefix .. 'open'), 0
for level = open.packed and tonumber(call('GET', run_prefix .. 'packed-top')) or 0, 10 do
  ahead_of_packs = ahead_of_packs + (open[tostring(level)] or 0)
end
-- To read every report at every beat would cost a large fleet too much.
local workers = call('HLEN', WORKERS)
if workers < 8 then workers = #live_workers() end
local paused, drops = in_force()
return cmsgpack.pack({
  now = floor(now), run = run, paused = paused, stop = meta_number('stop'),
  epoch = meta_number('epoch'), limits = call('HGET', META, 'limits'), recall = recall_due, open = total_open(),
  activity = meta_number('activity'), workers = workers, packed = open.packed or 0, ahead_of_packs = ahead_of_packs,
  is_recrawl_coming_in = call('EXISTS', prefix .. 'lock:recrawl') == 1,
  drops = drops, are_whole = meta_number('orders_whole') == 1,
})
