-- Answers each claim. It asks the ledger, then the host's gate, and takes the lease only together with a slot.
-- A claim that names no gate needs no slot, or gets one from its worker's grant.
local starts = input.starts
-- These are used again for each claim, since a new table would cost more than deciding does.
local GO_NOW, LATER, ask = { kind = 'go' }, { kind = 'later' }, {}

-- Returns the gate's answer, and whether that lets the claim go on to its lease.
---@type fun(claim: table, wanted: table, gate: table): table, boolean?
local function ask_gate(claim, wanted, gate)
  local host, origin = gate.host, wanted.unknown_robots
  if host.dead and host.blocked > now then return { kind = 'given_up', reason = host.dead }, true end
  if origin and call('EXISTS', prefix .. 'robots:' .. origin) == 1 then
    -- It will be back once it has read the rules, and no later task may start in its place.
    if not claim.has_lease then starts, gate.reading = starts - 1, true end
    return { kind = 'robots_known' }
  end
  if gate.reading and not claim.has_lease then return LATER end
  if wanted.crawl_delay or not origin and not claim.has_lease then note_delay(host, now, wanted.crawl_delay) end

  ask.interval, ask.concurrency, ask.busy = max(gate.interval, host.delay or 0), gate.concurrency, slots_taken(host)
  if host.waiters and ask.interval == 0 and select(2, others_waiting(host)) then ask.busy = ask.busy + 1 end
  ask.line, ask.ticket, ask.held, ask.cannot_park = wanted.line, wanted.ticket, wanted.held, wanted.cannot_park
  ask.behind = wanted.behind or (gate.refused or -1) >= wanted.line
  local aside_for
  ask.robots_locked = false
  if origin then ask.robots_locked, aside_for = is_robots_locked(origin, claim) end
  if aside_for and not wanted.cannot_park then return { kind = 'park', wait = aside_for / 2, ticket = wanted.ticket } end
  advance_lines(host, now, ask)
  local decision = decide(host, now, ask)
  local ticket = note_decision(host, now, ask, decision)
  if decision.kind == 'go' then
    local check = not origin and check_due(host, now, input.give_up) or nil
    if not (origin or check) and decision.wait == 0 then return GO_NOW, true end
    return { kind = 'go', wait = decision.wait, robots = origin ~= nil, check = check }, true
  end
  if decision.kind == 'hold' then gate.refused = max(gate.refused or -1, wanted.line) else gate.parked = true end
  if ticket and host.latency and ask.interval == 0 then note_waiting(host, now + poll_time(host) + 150) end
  return { kind = decision.kind, wait = decision.wait, ticket = ticket, patience = decision.patience }
end

-- A copy that was published after failures were cleared outranks an older failure. That is only ever in the ledger
-- because Redis has gone back in time, and its dead letter may be long gone.
---@type fun(value: string|false, claim: table): string|false
local function unless_cleared(value, claim)
  if claim.cleared > cleared then
    set_cleared(claim.cleared)
    note_data_loss()
  end
  if not value or tonumber(value) then return value end
  local token, failed_after = failed_copy(value)
  return (token == claim.token or failed_after >= claim.cleared) and value
end

---@type fun(claim: table, wanted: table?): table
local function answer_claim(claim, wanted)
  local bucket, field, state
  if not claim.has_lease then
    if starts <= 0 then return LATER end
    bucket, field = place(claim.key)
    local value = call('HGET', bucket, field)
    if claim.cleared > 0 then value = unless_cleared(value, claim) end
    value = enter(bucket, field, value, claim.home, claim.depth, claim.level, input.has_max_depth)
    state = tonumber(value)
    if not state then return { kind = failed_copy(value) == claim.token and 'failed' or 'duplicate' } end
    if state >= 0 or input.has_max_depth and unqueued(state) < claim.depth then return { kind = 'duplicate' } end
    stand_in_for(claim.unforced_key)
  end

  local gate, answer, goes_on = gates[claim.gate], GO_NOW, true
  if gate then answer, goes_on = ask_gate(claim, wanted, gate) end
  if not goes_on then return answer end

  if not claim.has_lease then
    local trouble = take_lease(claim, bucket, field, state)
    if not trouble or trouble == 'crashed' then starts = starts - 1 end
    if trouble then return { kind = trouble } end
  end
  if gate and answer.kind == 'go' then
    take_slot(gate.host, now, answer.wait or 0, wanted.line, ask.busy)
    gate.host.slots[holder] = (gate.host.slots[holder] or 0) + 1
    if wanted.unknown_robots then lock_robots(wanted.unknown_robots, claim) end
  end
  return answer
end

local answers, next_claim, next_ask = {}, each_claim(), each_ask()
for number, key in ipairs(input.claimed) do
  local claim = next_claim()
  claim.key, claim.number = key, number
  answers[number] = answer_claim(claim, claim.gate > 0 and next_ask() or nil)
end
