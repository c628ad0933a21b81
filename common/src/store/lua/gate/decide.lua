-- Decides on one request for a slot. The caller does, in order: `advance_lines`, `decide`, `note_decision`, and for a
-- 'go' that it uses, `take_slot`. Only the second has a choice to make, and it changes nothing.
--
-- An `Ask` has the host's interval and concurrency (0 for any number at once), the slots that are busy, the task's
-- line and ticket, and these flags:
--   held             it has been waiting in memory
--   behind           its worker holds earlier tasks for this host
--   robots_locked    another task is fetching the robots.txt that it needs
--   cannot_park      the broker takes no message just now
---@alias Ask { interval: number, concurrency: integer, busy: integer, line: integer, ticket: integer?, [string]: boolean }
--
-- A `Decision` has a kind and a wait: 'go' after it, 'hold' in memory and ask again after it, or 'park' in the broker
-- for it. The rest is what follows from that:
--   ticket           the ticket that the task came with, if that still counts
--   forfeits         it came too late for its ticket
--   new_ticket       it joins the end of its line
--   patience         how long a hold is good for
--   near             how many places count as about to be served
--   late_until, want_until, planned, parked_until    new values for the host's state
---@alias Decision { kind: 'go'|'hold'|'park', wait: number, [string]: any }

-- A request may be booked this far ahead, so that a late worker does not leave the host idle.
local LOOKAHEAD = 100
-- However slow a host is for the moment, a task that is due at its standing rate looks again this soon.
local LOOK_AGAIN = 16000
-- Most asks get this, and a new table for each would cost more than deciding does.
local AT_ONCE = { kind = 'go', wait = 0 }

---@type fun(host: Gate, ask: Ask): integer
local function concurrency_now(host, ask)
  return (ask.robots_locked or host.backoff or host.dead) and 1 or ask.concurrency
end

-- Until a new host's first answer there is no rate to plan with, so its heads stand still and nothing parks.
---@type fun(host: Gate, now: number, ask: Ask): boolean
local function is_new(host, now, ask)
  return not host.latency and not host.backoff and ask.busy > 0 and now - (host.moved or now) < HORIZON
end

---@type fun(host: Gate, now: number, ask: Ask)
local function advance_lines(host, now, ask)
  if not host.lines or host.clock >= now then return end
  local _, _, current = rates(host, now, ask.interval, concurrency_now(host, ask), ask.busy)
  advance(host, now, is_new(host, now, ask) and 0 or current)
end

---@type fun(host: Gate, now: number, ask: Ask): Decision
local function decide(host, now, ask)
  local concurrency, start = concurrency_now(host, ask), next_start(host, ask.interval)
  local has_room = not ask.robots_locked and (concurrency == 0 or ask.busy < concurrency)
  local is_wanted = (host.want_until or 0) > now
  local is_free = has_room and start <= now + LOOKAHEAD and not ask.behind and not (is_wanted and host.want > ask.line)
  if is_free and not host.lines then return start <= now and AT_ONCE or { kind = 'go', wait = start - now } end

  local set, by_latency, current = rates(host, now, ask.interval, concurrency, ask.busy)
  local line, near = host.lines and host.lines[ask.line], max(HORIZON * current, concurrency)
  local ticket = ask.ticket and line and ask.ticket <= line.tail and ask.ticket or nil
  local ahead = host.lines and places_ahead(host, ask.line, ticket) or 0
  -- A slot that nobody waits for in memory goes to whoever comes, whatever their ticket.
  if is_free and (ahead < near or not is_wanted or ask.cannot_park) then
    return { kind = 'go', wait = max(0, start - now), ticket = ticket, near = near }
  end

  local decision = { ticket = ticket }
  -- After a pause every ticket has been called. Only as many holders keep theirs as the host can serve soon, or they
  -- would all wait in memory.
  if ticket and not ask.held and line.head - ticket > near then
    local served_at = max(host.late_until or 0, now) + 1 / current
    if served_at <= now + HORIZON then
      decision.late_until = served_at
    else
      decision.ticket, decision.forfeits, ahead = nil, true, places_ahead(host, ask.line, nil)
    end
  end
  local is_soon, is_unmeasured = start <= now + HORIZON, is_new(host, now, ask)
  -- A URL that robots.txt is about to disallow would leave its place empty.
  decision.new_ticket = not decision.ticket and not (ask.robots_locked and is_unmeasured and is_soon)
  if ask.cannot_park or (is_unmeasured or ahead < near) and is_soon then
    decision.kind, decision.wait = 'hold', max(start - now - LOOKAHEAD * 0.75, poll_time(host))
    decision.patience = is_unmeasured and 200 or min(5000 + 2 / current + 2 * (host.latency or 0), 60000)
    if is_soon and (not is_wanted or ask.line >= host.want) then decision.want_until = now + decision.wait + 150 end
    return decision
  end

  -- Latency is only an estimate, so a wait that rests on it is cut to a quarter.
  local pace = min(set, 4 * by_latency)
  local wait = max(ahead / pace, min(ahead / current / 4, LOOK_AGAIN)) + max(0, (host.blocked or 0) - now)
  decision.kind, decision.wait = 'park', max(max(wait, start - now) - HORIZON / 2, 1000)
  if host.dead then
    -- A probe is about to decide on all of this host's tasks.
    decision.wait = min(decision.wait, HORIZON)
    return decision
  end
  if ahead / pace >= LONG_PARK then
    decision.planned = min((host.parked_until or 0) > now and host.planned or pace, pace)
  end
  decision.parked_until = max(host.parked_until or 0, now + decision.wait)
  return decision
end

-- Returns the ticket that a task which must wait holds from now on.
---@type fun(host: Gate, now: number, ask: Ask, decision: Decision): integer?
local function note_decision(host, now, ask, decision)
  local line = host.lines and host.lines[ask.line]
  if decision.kind == 'go' then
    if decision.ticket then note_served(host, line, decision.ticket, decision.near) end
    return nil
  end
  if decision.forfeits then line.out = line.out - 1 end
  if decision.want_until then host.want, host.want_until = ask.line, decision.want_until end
  host.late_until, host.planned = decision.late_until or host.late_until, decision.planned or host.planned
  host.parked_until = decision.parked_until or host.parked_until
  return decision.new_ticket and issue_ticket(host, now, ask.line) or decision.ticket
end

---@type fun(host: Gate, now: number, delay: number, level: integer, busy: integer)
local function take_slot(host, now, delay, level, busy)
  host.last = now + delay
  if busy == 0 then host.moved = host.last end
  if host.want and level >= host.want then
    -- Other workers may hold high tickets too. They get the time to ask before lower ones take the other slots.
    host.want = first_unserved(host, host.want)
    host.want_until = host.want and min(host.want_until, now + poll_time(host) + 5)
  end
end
