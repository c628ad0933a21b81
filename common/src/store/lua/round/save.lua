-- Writes the gates and the counts back, and answers.
save_leases()
local states, throttled, granted = {}, {}, {}
for i, gate in ipairs(gates) do
  local host = gate.host
  host.expires = max(host.parked_until or 0, host.blocked or 0, now + max(gate.interval, host.delay or 0)) + 600000
  states[2 * i - 1], states[2 * i], granted[i] = names[i], cmsgpack.pack(host), may_grant(gate)
  if gate.parked then
    local n = #throttled
    throttled[n + 1], throttled[n + 2] = floor(host.parked_until or now), names[i]
  end
end
call_many('HSET', GATES, states)
if #throttled > 0 then
  call_many('ZADD', prefix .. 'throttled', throttled)
  call('ZREMRANGEBYSCORE', prefix .. 'throttled', 0, floor(now))
end

-- Fields of a hash do not expire by themselves. Two are checked for each that is added, and some when idle.
local checks = #gates + #answers + #input.ended == 0 and 20 or 2 * newcomers
local sample = checks > 0 and call('HRANDFIELD', GATES, checks, 'WITHVALUES') or {}
for i = 1, #sample, 2 do
  if cmsgpack.unpack(sample[i + 1]).expires < now then call('HDEL', GATES, sample[i]) end
end
if #answers + #input.ended > 0 then save_counts() end
return cmsgpack.pack({ forgotten = false, run = run, answers = answers, granted = granted })
