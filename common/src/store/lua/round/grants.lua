-- Says which hosts the worker may keep its slots of for a moment, and pass from task to task without asking.

-- Workers that have waited for one host's slots at the same time get no grant of it for so long.
local CONTESTED_FOR = 2000

---@type fun(host: Gate, until_time: number)
local function note_waiting(host, until_time)
  if host.waiter ~= holder and (host.waiter_until or 0) > now then host.contested = now + CONTESTED_FOR end
  host.waiter, host.waiter_until = holder, until_time
end

-- Nothing but its concurrency limits the host, it is well, and no task but this worker's waits for it.
---@type fun(gate: table): boolean
local function may_grant(gate)
  local host, concurrency = gate.host, gate.concurrency
  -- One slot means an exact order, which only the gate keeps.
  if gate.interval > 0 or concurrency == 1 or host.delay or not host.latency then return false end
  if host.fails or host.gap or host.dead then return false end
  if host.waiter ~= holder and (host.waiter_until or 0) > now then return false end
  if max(host.blocked or 0, host.parked_until or 0, host.contested or 0) > now then return false end
  return concurrency == 0 or host.slots[holder] ~= nil and slots_taken(host) <= concurrency
end
