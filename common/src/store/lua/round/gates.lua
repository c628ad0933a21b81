-- Loads the gates of the round's hosts, and takes in the slots that have come back. Rows name a gate by its number.
local gates, names, newcomers = {}, {}, 0
for row in each_host() do
  names[#names + 1] = row.name
  gates[#names] = { host = false, interval = row.interval, concurrency = row.concurrency, holding = row.holding }
end
for i, packed in ipairs(call_many('HMGET', GATES, names)) do
  local host = packed and cmsgpack.unpack(packed)
  if not host or host.expires < now then host, newcomers = { slots = {} }, newcomers + 1 end
  if host.dead and host.dead_in ~= run then host = { slots = host.slots, last = host.last } end
  gates[i].host, host.slots[holder] = host, gates[i].holding > 0 and gates[i].holding or nil
end

for report in each_report() do
  local gate = gates[report.gate]
  if note_report(gate.host, now, gate.interval, input.give_up, report) then
    gate.host.dead_in = run
    if (gate.host.parked_until or 0) > now then recall(names[report.gate]) end
  end
end
for i, gate in ipairs(gates) do
  if outgrew_plan(gate.host, now, max(gate.interval, gate.host.delay or 0), gate.concurrency) then recall(names[i]) end
end

---@type fun(host: Gate): integer
local function slots_taken(host)
  local busy = 0
  for name, slots in pairs(host.slots) do
    if is_alive(name) then busy = busy + slots else host.slots[name] = nil end
  end
  return busy
end
