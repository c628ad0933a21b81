-- Answers each claim. It asks the ledger, then the host's gate, and takes the lease only together with a slot.
local grants = input.grants
-- These are used again for each claim, since a new table would cost more than deciding does.
local GO_NOW, LATER, ask = { kind = 'go' }, { kind = 'later' }, {}

-- Returns the gate's answer, and whether that lets the claim go on to its lease.
---@type fun(claim: table, gate: table): table, boolean?
local function ask_gate(claim, gate)
  local host, origin = gate.host, claim.unknown_robots
  if host.dead and host.blocked > now then return { kind = 'given_up', reason = host.dead }, true end
  if origin and call('EXISTS', prefix .. 'robots:' .. origin) == 1 then
    -- It will be back once it has read the rules, and no later task may start in its place.
    if not claim.has_lease then grants, gate.reading = grants - 1, true end
    return { kind = 'robots_known' }
  end
  if gate.reading and not claim.has_lease then return LATER end
  if claim.crawl_delay or not origin and not claim.has_lease then note_delay(host, now, claim.crawl_delay) end

  ask.interval, ask.concurrency, ask.busy = max(gate.interval, host.delay or 0), gate.concurrency, slots_taken(host)
  ask.line, ask.ticket, ask.held, ask.cannot_park = claim.line, claim.ticket, claim.held, claim.cannot_park
  ask.behind = claim.behind or (gate.refused or -1) >= claim.line
  ask.robots_locked = origin and is_robots_locked(origin, claim)
  advance_lines(host, now, ask)
  local decision = decide(host, now, ask)
  local ticket = note_decision(host, now, ask, decision)
  if decision.kind == 'go' then
    return (origin or decision.wait > 0) and { kind = 'go', wait = decision.wait, robots = origin ~= nil } or GO_NOW, true
  end
  if decision.kind == 'hold' then gate.refused = max(gate.refused or -1, claim.line) else gate.parked = true end
  return { kind = decision.kind, wait = decision.wait, ticket = ticket, patience = decision.patience }
end

---@type fun(claim: table): table
local function answer_claim(claim)
  local bucket, field, state
  if not claim.has_lease then
    if grants <= 0 then return LATER end
    bucket, field = place(claim.key)
    local value = enter(bucket, field, call('HGET', bucket, field), claim.home, claim.depth, claim.level, input.revisit)
    state = tonumber(value)
    if not state then return { kind = value == 'f' .. claim.token and 'failed' or 'duplicate' } end
    if state >= 0 or input.revisit and unqueued(state) < claim.depth then return { kind = 'duplicate' } end
    stand_in_for(claim.unforced_key)
  end

  local gate, answer, goes_on = gates[claim.gate], GO_NOW, true
  if gate then answer, goes_on = ask_gate(claim, gate) end
  if not goes_on then return answer end

  if not claim.has_lease then
    local trouble = take_lease(claim, bucket, field, state)
    if not trouble or trouble == 'crashed' then grants = grants - 1 end
    if trouble then return { kind = trouble } end
  end
  if gate and answer.kind == 'go' then
    take_slot(gate.host, now, answer.wait or 0, claim.line, ask.busy)
    gate.host.slots[holder] = (gate.host.slots[holder] or 0) + 1
    if claim.unknown_robots then lock_robots(claim.unknown_robots, claim) end
  end
  return answer
end

local answers = {}
for claim in each_claim() do answers[#answers + 1] = answer_claim(claim) end
