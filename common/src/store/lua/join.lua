-- Lets a worker join, unless the live fleet follows other rules. Returns the rules and limits that were in force.
local rules, limits = unpack(call('HMGET', META, 'rules', 'limits'))
local fleet = #live_workers()
local refused = fleet > 0 and rules and rules ~= input.rules and not input.change
if not refused then
  call('HSET', META, 'rules', input.rules, 'revisit', input.has_max_depth and 1 or 0)
  register(input.report, input.lease_time)
end
local counts = numbers(run_prefix .. 'counts')
return cmsgpack.pack({
  refused = refused or false, fleet = fleet, rules = rules or nil, limits = limits or nil, stop = meta_number('stop'),
  within_run = next(counts) ~= nil and total_open() > 0,
})
