-- One worker's round: its heartbeat, the slots and leases that it gives back, its verdicts, and its claims.
-- A round whose answer was lost can be sent again, and changes nothing the second time.
local holder, number, lease_time, known_run, grants, give_up, revisit = unpack(input)
local hosts, reports, releases, verdicts, claims = unpack(ARGV, 3)

local LATER, GO, GO_ROBOTS, HOLD, PARK, DUPLICATE, FAILED, LEASED, SUSPECT, CRASHED, GIVEN_UP, ROBOTS_KNOWN =
  0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
local HAS_LEASE, BEHIND, STAY, ALONE, HELD = 1, 2, 4, 8, 16
-- After two deaths a task runs alone in its worker, and three more convict it.
local SUSPECT_AFTER, CRASHED_AFTER = 2, 5
local DAY = '86400000'
local LEASE = prefix .. 'lease:'

local last_number = tonumber(call('GET', prefix .. 'round:' .. holder)) or 0
if number < last_number then return redis.error_reply('STALE this round was overtaken') end
-- The first write is one that a full Redis refuses, so that a round happens wholly or not at all.
call('SET', prefix .. 'holder:' .. holder, 1, 'PX', lease_time)
if number > last_number + 1 then
  -- Redis forgot rounds, so leases and slots that were given back may have risen again. They end with this name.
  call('DEL', prefix .. 'holder:' .. holder)
  adopt_run(known_run)
  if run > 0 then call('HSET', META, 'lost', 1) end
  return cmsgpack.pack({ true, run, {} })
end
call('SET', prefix .. 'round:' .. holder, number, 'PX', DAY)
adopt_run(known_run)
if run == 0 and #claims > 0 then start_run() end

local living = { [holder] = true }
---@type fun(name: string): boolean
local function is_alive(name)
  if living[name] == nil then living[name] = call('EXISTS', prefix .. 'holder:' .. name) == 1 end
  return living[name]
end

local function recall()
  call('HINCRBY', META, 'recall', 1)
end

local gates, names, newcomers = {}, {}, 0
for _, name, interval, width, holding in rows, hosts, 0 do
  names[#names + 1] = name
  gates[#names] = { host = false, interval = interval, width = width, holding = holding }
end
for i, packed in ipairs(call_many('HMGET', GATES, names)) do
  local host = packed and cmsgpack.unpack(packed)
  if not host or host.expires < now then host, newcomers = { slots = {} }, newcomers + 1 end
  if host.dead and host.dead_in ~= run then host = { slots = host.slots, last = host.last } end
  gates[i].host, host.slots[holder] = host, gates[i].holding > 0 and gates[i].holding or nil
end
for _, index, kind, held, retry_after, reason in rows, reports, 0 do
  local gate = gates[index]
  if note_report(gate.host, now, gate.interval, give_up, kind, held, retry_after, reason) then
    gate.host.dead_in = run
    recall()
  end
end
for _, gate in ipairs(gates) do
  if outgrew_plan(gate.host, now, max(gate.interval, gate.host.delay or 0), gate.width) then recall() end
end

-- A task that is put aside between two requests is kept for its own copy, so that no other one starts afresh.
---@type fun(key: string, owner: string, token: string?, time: integer?)
local function release(key, owner, token, time)
  if call('GET', LEASE .. key) ~= owner then return end
  if token then call('SET', LEASE .. key, 'kept:' .. token, 'PX', time) else call('DEL', LEASE .. key) end
end

for _, key, owner, token, time in rows, releases, 0 do release(key, owner, token, time) end
if number == last_number then
  -- The worker never heard of the leases that this round granted the first time.
  for _, key, owner, flags in rows, claims, 0 do
    if bit.band(flags, HAS_LEASE) == 0 then release(key, owner) end
  end
end

local ended = {}
for _, key, home, claimed_in, outcome, depth, token in rows, verdicts, 0 do
  local bucket, field = place(key)
  local value = claimed_in == run and call('HGET', bucket, field)
  local state = value and tonumber(value)
  if claimed_in == run and (not value or state and state < 0) then
    local nearest, level = depth, nil
    if state then nearest, level = unqueued(state) end
    -- A copy nearer the seed has been queued meanwhile, and has the last word.
    if not (revisit and nearest < depth and outcome ~= 'failed') then
      call('HSET', bucket, field, outcome == 'failed' and 'f' .. token or depth == 0 and '0' or depth)
      if level then count_open(home, level, -1) end
      count(outcome)
    end
  end
  ended[#ended + 1] = LEASE .. key
end
call_many('DEL', nil, ended)

---@type fun(host: Gate): integer
local function slots_taken(host)
  local busy = 0
  for name, slots in pairs(host.slots) do
    if is_alive(name) then busy = busy + slots else host.slots[name] = nil end
  end
  return busy
end

-- Whoever fetches a robots.txt for the fleet holds its lock for as long as they hold their task's lease.
---@type fun(origin: string?, key: string): boolean
local function robots_locked(origin, key)
  local lock = call('GET', prefix .. 'robots-lock:' .. origin)
  local owner = lock and lock:sub(20)
  return lock and lock:sub(1, 19) ~= key and call('GET', LEASE .. lock:sub(1, 19)) == owner
    and is_alive(owner:match('^(.*):'))
end

-- Most claims get one of these, and a new table for each would cost more than deciding does.
local GO_NOW, NO_GRANT, ask = { GO }, { LATER }, {}

---@type fun(key: string, owner: string, flags: integer, token: string, home: string, depth: integer, level: integer, twin: string?, gate: integer, line: integer, ticket: integer?, delay: number?, origin: string?): table
local function claim(key, owner, flags, token, home, depth, level, twin, gate, line, ticket, delay, origin)
  local has_lease = bit.band(flags, HAS_LEASE) > 0
  if not has_lease and grants <= 0 then return NO_GRANT end
  local bucket, field = place(key)
  local state
  if not has_lease then
    local value = enter(bucket, field, call('HGET', bucket, field), home, depth, level, revisit)
    state = tonumber(value)
    if not state then return { value == 'f' .. token and FAILED or DUPLICATE } end
    if state >= 0 or revisit and unqueued(state) < depth then return { DUPLICATE } end
    shadow(twin)
  end

  gate = gates[gate]
  local host = gate and gate.host
  local answer, busy = GO_NOW, 0
  if host and host.dead and host.blocked > now then
    answer = { GIVEN_UP, 0, 0, 0, host.dead }
  elseif host then
    if origin and call('EXISTS', prefix .. 'robots:' .. origin) == 1 then
      -- It will be back once it has read the rules, and no later task may start in its place.
      if not has_lease then grants, gate.reading = grants - 1, true end
      return { ROBOTS_KNOWN }
    end
    if gate.reading and not has_lease then return NO_GRANT end
    if delay or not origin and not has_lease then note_delay(host, now, delay) end
    busy = slots_taken(host)
    ask.interval, ask.width, ask.busy = max(gate.interval, host.delay or 0), gate.width, busy
    ask.level, ask.ticket, ask.shut = line, ticket, origin and robots_locked(origin, key)
    ask.behind = bit.band(flags, BEHIND) > 0 or (gate.refused or -1) >= line
    ask.stay, ask.held = bit.band(flags, STAY) > 0, bit.band(flags, HELD) > 0
    local verdict, time, issued, patience = decide(host, now, ask)
    if verdict == 'hold' then
      gate.refused = max(gate.refused or -1, line)
      return { HOLD, time, issued or 0, patience }
    elseif verdict == 'park' then
      gate.parked = true
      return { PARK, time, issued }
    end
    if origin or time > 0 then answer = { origin and GO_ROBOTS or GO, time } end
  end

  if not has_lease then
    local first_depth, first_level, deaths = unqueued(state)
    local other = call('SET', LEASE .. key, owner, 'NX', 'GET', 'PX', DAY)
    if other and other ~= 'kept:' .. token then
      local name = other:match('^(.*):')
      if name == 'kept' or is_alive(name) then return { LEASED } end
      deaths = min(deaths + 1, 7)
      call('HSET', bucket, field, queued(first_depth, first_level, deaths))
    end
    if other then call('SET', LEASE .. key, owner, 'PX', DAY) end
    if deaths >= SUSPECT_AFTER and deaths < CRASHED_AFTER and bit.band(flags, ALONE) == 0 then
      call('DEL', LEASE .. key)
      return { SUSPECT }
    end
    grants = grants - 1
    if deaths >= CRASHED_AFTER then return { CRASHED } end
  end
  if host and answer[1] ~= GIVEN_UP then
    take(host, now, answer[2] or 0, line, busy)
    host.slots[holder] = (host.slots[holder] or 0) + 1
    if origin then call('SET', prefix .. 'robots-lock:' .. origin, key .. owner, 'PX', 3600000) end
  end
  return answer
end

local answers = {}
for _, key, owner, flags, token, home, depth, level, twin, gate, line, ticket, delay, origin in rows, claims, 0 do
  answers[#answers + 1] = claim(key, owner, flags, token, home, depth, level, twin, gate, line, ticket, delay, origin)
end

local states, throttled = {}, {}
for i, gate in ipairs(gates) do
  local host = gate.host
  host.expires = max(host.parked_until or 0, host.blocked or 0, now + max(gate.interval, host.delay or 0)) + 600000
  states[2 * i - 1], states[2 * i] = names[i], cmsgpack.pack(host)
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
local checks = #hosts == 0 and 20 or 2 * newcomers
local sample = checks > 0 and call('HRANDFIELD', GATES, checks, 'WITHVALUES') or {}
for i = 1, #sample, 2 do
  if cmsgpack.unpack(sample[i + 1]).expires < now then call('HDEL', GATES, sample[i]) end
end
if #claims + #verdicts > 0 then save_counts() end
return cmsgpack.pack({ false, run, answers })
