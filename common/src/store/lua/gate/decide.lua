-- One host's gate, as plain functions of its state and the time. Times are milliseconds; rates are per millisecond.
--
-- The state, where anything unset is nil:
--   expires                  when it may be forgotten
--   last                     when the latest request was allowed to go
--   slots                    requests in flight, by holder
--   moved, latency           when a slot last came back; how long one is usually held
--   gap, blocked             a passing slowdown; no request before this time
--   fails, since, failed     failures in a row, the first one's time and the last one's
--   backoff, dead            the pause between probes of a host that is down; why it was given up on
--   lines                    for each priority, tickets called (head), issued (tail), served and still held (out)
--   clock                    when the heads last moved
--   late_until               when the host will have served the latecomers that kept their tickets
--   want, want_until         the highest line that some worker waits on in memory
--   planned, parked_until    the lowest rate that long parks were planned for, and when the last one ends
--   delay, delay_until       the longest Crawl-delay of the host's origins, and when a shorter one may replace it
---@alias Line { head: number, tail: integer, served: number, out: integer }
---@alias Gate { slots: table<string, integer>, lines: table<integer, Line>?, dead: string?, [string]: number? }
---@alias Ask { interval: number, width: integer, busy: integer, level: integer, ticket: integer?, [string]: boolean }

-- A shorter wait happens in the worker's memory, and a longer one in the broker.
local HORIZON = 2000
-- A request may be booked this far ahead, so that a late worker does not waste the host's turn.
local LOOKAHEAD = 100
local DOWN_AFTER = 3
-- However slow a host is for the moment, a task that is due at its standing rate looks again this soon.
local LOOK_AGAIN = 16000
local LONG_PARK = 8000
local UNLIMITED = 1000

local SUCCESS, FAILURE, SLOW_DOWN = 1, 2, 3

---@type fun(host: Gate, now: number, give_up: number, reason: string?): boolean
local function note_failure(host, now, give_up, reason)
  -- A streak that nobody has tried to end for minutes says nothing about the host today.
  if not host.fails or not host.dead and now - max(host.failed, host.blocked or 0) > 120000 + (host.delay or 0) then
    host.fails, host.since, host.backoff = 0, now, nil
  end
  host.fails, host.failed = host.fails + 1, now
  if host.fails < DOWN_AFTER then return false end
  if now - host.since >= give_up then
    local was_dead = host.dead
    host.dead, host.blocked = reason, max(host.blocked or 0, now + 60000)
    return not was_dead
  end
  -- Requests that were in flight together fail together, and double the pause only once.
  if now >= (host.blocked or 0) then
    host.backoff = min((host.backoff or 500) * 2, max(1000, min(60000, give_up / 4)))
    host.blocked = min(now + host.backoff, host.since + give_up)
  end
  return false
end

-- Takes in how a request went. Returns true when the host has just been given up on.
---@type fun(host: Gate, now: number, interval: number, give_up: number, kind: integer, held: number, retry_after: number, reason: string?): boolean
local function note_report(host, now, interval, give_up, kind, held, retry_after, reason)
  host.moved = now
  if kind == SUCCESS then
    host.latency = host.latency and host.latency * 0.8 + held * 0.2 or held
    host.fails, host.since, host.failed, host.backoff = nil, nil, nil, nil
    if host.dead then host.dead, host.blocked = nil, nil end
    host.gap = host.gap and host.gap * 0.8 > max(interval, 10) and host.gap * 0.8 or nil
    return false
  end
  if kind == SLOW_DOWN and retry_after > 0 then
    host.blocked = max(host.blocked or 0, now + retry_after)
  elseif kind == SLOW_DOWN and now - held >= (host.slowed or 0) then
    -- Only a request that was sent after the last slowdown shows that it was not enough.
    host.gap, host.slowed = max(interval, min(max(host.gap or 0, interval, 50) * 2, 30000)), now
  end
  return (kind == FAILURE or kind == SLOW_DOWN) and note_failure(host, now, give_up, reason)
end

-- `delay` is nil from a worker that ignores robots.txt.
---@type fun(host: Gate, now: number, delay: number?)
local function note_delay(host, now, delay)
  if not delay or delay >= (host.delay or 0) or now > (host.delay_until or 0) then
    host.delay = delay and delay > 0 and delay or nil
    host.delay_until = host.delay and now + 600000 + 2 * delay
  end
end

-- The rate that the user set, the rate that the host's latency allows, and the rate at this very moment.
---@type fun(host: Gate, now: number, interval: number, width: integer, busy: integer): number, number, number
local function rates(host, now, interval, width, busy)
  local set = interval > 0 and 1 / interval or UNLIMITED
  local by_latency = width > 0 and host.latency and width / max(host.latency, 0.001) or UNLIMITED
  -- A short stall may be a worker's own slow sync, and to park tasks for that would cost them their order.
  local still = width > 0 and busy >= width and now - (host.moved or now) or 0
  local stall = still > HORIZON and still / width or 0
  return set, by_latency, min(set, by_latency, 1 / max(host.gap or 0, host.backoff or 0, stall, 0.001))
end

-- Heads move with the clock, highest line first, whether or not the tickets' holders come.
---@type fun(host: Gate, now: number, rate: number)
local function advance(host, now, rate)
  local places = max(0, now - max(host.clock or now, host.blocked or 0)) * rate
  for level = 11, 0, -1 do
    local line = host.lines[level]
    if line then
      local step = min(places, line.tail - line.head)
      line.head, places = line.head + step, places - step
    end
  end
  host.clock = now
end

-- The places ahead of a ticket, in its own line and the higher ones. With no ticket, those ahead of a newcomer.
---@type fun(host: Gate, level: integer, ticket: integer?): number
local function places_ahead(host, level, ticket)
  local ahead = 0
  for other, line in pairs(host.lines) do
    if other > level or other == level and not ticket then
      ahead = ahead + line.tail - line.head
    elseif other == level then
      ahead = ahead + max(0, ticket - 1 - line.head)
    end
  end
  return ahead
end

---@type fun(host: Gate, now: number, level: integer): integer
local function issue_ticket(host, now, level)
  if not host.lines then host.lines, host.clock = {}, now end
  local line = host.lines[level] or { head = 0, tail = 0, served = 0, out = 0 }
  host.lines[level], line.tail, line.out = line, line.tail + 1, line.out + 1
  return line.tail
end

-- The highest line, from `top` down, with a ticket that has not been served.
---@type fun(host: Gate, top: integer): integer?
local function first_unserved(host, top)
  for level = host.lines and top or -1, 0, -1 do
    local line = host.lines[level]
    if line and line.out > 0 then return level end
  end
end

-- How often a worker asks again for a claim that waits for a slot.
---@type fun(host: Gate): number
local function poll_time(host)
  return min(max((host.latency or 100) / 4, 10), 100)
end

-- A host that turns out quicker than its estimate must not leave the head behind. One whose tickets have all been
-- served forgets its lines, which makes each later claim cheaper.
---@type fun(host: Gate, line: Line, ticket: integer, near: number)
local function note_served(host, line, ticket, near)
  line.served = max(line.served, min(ticket - 1, line.head - near)) + 1
  line.head, line.out = min(line.tail, max(line.head, line.served)), line.out - 1
  if not first_unserved(host, 11) then host.lines, host.clock = nil, nil end
end

-- After a pause every ticket has been called. Only as many holders keep theirs as the host can serve soon, or they
-- would all wait in memory.
---@type fun(host: Gate, now: number, rate: number): boolean
local function admit_late(host, now, rate)
  local served_at = max(host.late_until or 0, now) + 1 / rate
  if served_at <= now + HORIZON then host.late_until = served_at end
  return served_at <= now + HORIZON
end

-- Asks for a slot. `ask` has interval, width (0 for any number at once), busy, level, ticket, and the flags
-- held (it has been waiting in memory), behind (the worker holds earlier tasks for this host), shut (robots.txt is
-- being fetched) and stay (never park).
-- Returns 'go' and a delay; or 'hold', when to ask again, the ticket and how long that is good for; or 'park', for
-- how long, and the ticket. Before a 'go' counts, the caller must `take` it.
---@type fun(host: Gate, now: number, ask: Ask): string, number, integer?, number?
local function decide(host, now, ask)
  local level, ticket = ask.level, ask.ticket
  local width = (ask.shut or host.backoff or host.dead) and 1 or ask.width
  local next_turn = max((host.last or 0) + max(ask.interval, host.gap or 0), host.blocked or 0)
  local has_room = not ask.shut and (width == 0 or ask.busy < width)
  local wanted = (host.want_until or 0) > now
  local free = has_room and next_turn <= now + LOOKAHEAD and not ask.behind and not (wanted and host.want > level)
  if free and not host.lines then return 'go', max(0, next_turn - now) end

  local set, by_latency, current = rates(host, now, ask.interval, width, ask.busy)
  local line = host.lines and host.lines[level]
  if not (ticket and line and ticket <= line.tail) then ticket = nil end
  -- Until a new host's first answer there is no rate to plan with, so its heads stand still and nothing parks.
  local is_new = not host.latency and not host.backoff and ask.busy > 0 and now - (host.moved or now) < HORIZON
  if host.lines and host.clock < now then advance(host, now, is_new and 0 or current) end
  local ahead = host.lines and places_ahead(host, level, ticket) or 0
  local near = max(HORIZON * current, width)
  -- A slot that nobody waits for in memory goes to whoever comes, whatever their ticket.
  if free and (ahead < near or not wanted or ask.stay) then
    if ticket then note_served(host, line, ticket, near) end
    return 'go', max(0, next_turn - now)
  end

  if ticket and not ask.held and line.head - ticket > near and not admit_late(host, now, current) then
    ticket, ahead, line.out = nil, places_ahead(host, level, nil), line.out - 1
  end
  local is_soon = next_turn <= now + HORIZON
  -- A URL that robots.txt is about to disallow would leave its place empty.
  if not ticket and not (ask.shut and is_new and is_soon) then ticket = issue_ticket(host, now, level) end
  if ask.stay or (is_new or ahead < near) and is_soon then
    local wake = max(next_turn - now - LOOKAHEAD * 0.75, poll_time(host))
    if is_soon and (not wanted or level >= host.want) then
      host.want, host.want_until = level, now + wake + 150
    end
    return 'hold', wake, ticket, is_new and 200 or min(5000 + 2 / current + 2 * (host.latency or 0), 60000)
  end

  -- Latency is only an estimate, so a wait that rests on it is cut to a quarter.
  local pace = min(set, 4 * by_latency)
  local wait = max(ahead / pace, min(ahead / current / 4, LOOK_AGAIN)) + max(0, (host.blocked or 0) - now)
  wait = max(max(wait, next_turn - now) - HORIZON / 2, 1000)
  -- A probe is about to decide on all of this host's tasks.
  if host.dead then return 'park', min(wait, HORIZON), ticket end
  if ahead / pace >= LONG_PARK then
    host.planned = min((host.parked_until or 0) > now and host.planned or pace, pace)
  end
  host.parked_until = max(host.parked_until or 0, now + wait)
  return 'park', wait, ticket
end

---@type fun(host: Gate, now: number, delay: number, level: integer, busy: integer)
local function take(host, now, delay, level, busy)
  host.last = now + delay
  if busy == 0 then host.moved = host.last end
  if host.want and level >= host.want then
    -- Other workers may hold high tickets too. They get the time to ask before lower ones take the other slots.
    host.want = first_unserved(host, host.want)
    host.want_until = host.want and min(host.want_until, now + poll_time(host) + 5)
  end
end

-- Whether the host can now go faster than its parked tasks expect, so that they should be called back.
---@type fun(host: Gate, now: number, interval: number, width: integer): boolean
local function outgrew_plan(host, now, interval, width)
  if not host.planned or host.backoff or host.dead then return false end
  local set, by_latency = rates(host, now, interval, width, 0)
  if host.parked_until < now + LONG_PARK then
    host.planned = nil
  elseif min(set, by_latency) > host.planned * 1.1 then
    host.planned = nil
    return true
  end
  return false
end
