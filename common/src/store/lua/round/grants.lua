-- Says which hosts the worker may keep its slots of for a moment, and pass from task to task without asking.

-- Workers that have waited for one host's slots at the same time get no grant of it for so long.
local CONTESTED_FOR = 2000

-- Until when another worker waits for one of the host's slots, or 0; and whether the next free one is theirs. A slot
-- stands idle until they ask for it, so only a worker that holds several gives way.
---@type fun(host: Gate): number, boolean
local function others_waiting(host)
  local latest, is_owed, held = 0, false, host.slots[holder] or 0
  for name, until_time in pairs(host.waiters or {}) do
    if until_time <= now then
      host.waiters[name] = nil
    elseif name ~= holder then
      latest, is_owed = max(latest, until_time), is_owed or held > max(1, host.slots[name] or 0)
    end
  end
  return latest, is_owed
end

---@type fun(host: Gate, until_time: number)
local function note_waiting(host, until_time)
  if others_waiting(host) > 0 then host.contested = now + CONTESTED_FOR end
  host.waiters = host.waiters or {}
  host.waiters[holder] = until_time
end

-- Nothing but its concurrency limits the host, it is well, and no task but this worker's waits for it.
---@type fun(gate: table): boolean
local function may_grant(gate)
  local host, concurrency = gate.host, gate.concurrency
  -- One slot means an exact order, which only the gate keeps.
  if gate.interval > 0 or concurrency == 1 or host.delay or not host.latency then return false end
  if host.fails or host.gap or host.dead then return false end
  if host.waiters and others_waiting(host) > 0 then return false end
  if max(host.blocked or 0, host.parked_until or 0, host.contested or 0) > now then return false end
  return concurrency == 0 or host.slots[holder] ~= nil and slots_taken(host) <= concurrency
end
