-- The lines of a busy host, one for each priority, in which each waiting task has a ticket.
--
-- Its part of the state:
--   lines                    for each priority, tickets called (head), issued (tail), served and still held (out)
--   clock                    when the heads last moved
--   late_until               when the host will have served the latecomers that kept their tickets
--   want, want_until         the highest line that some worker waits on in memory
--   planned, parked_until    the lowest rate that long parks were planned for, and when the last one ends
---@alias Line { head: number, tail: integer, served: number, out: integer }

local TOP_LINE = 11
local LONG_PARK = 8000

-- Heads move with the clock, highest line first, whether or not the tickets' holders come.
---@type fun(host: Gate, now: number, rate: number)
local function advance(host, now, rate)
  local places = max(0, now - max(host.clock or now, host.blocked or 0)) * rate
  for level = TOP_LINE, 0, -1 do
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

-- A host that turns out quicker than its estimate must not leave the head behind. One whose tickets have all been
-- served forgets its lines, which makes each later claim cheaper.
---@type fun(host: Gate, line: Line, ticket: integer, near: number)
local function note_served(host, line, ticket, near)
  line.served = max(line.served, min(ticket - 1, line.head - near)) + 1
  line.head, line.out = min(line.tail, max(line.head, line.served)), line.out - 1
  if not first_unserved(host, TOP_LINE) then host.lines, host.clock = nil, nil end
end

-- Whether the host can now go faster than its parked tasks expect, so that they should be called back.
---@type fun(host: Gate, now: number, interval: number, concurrency: integer): boolean
local function outgrew_plan(host, now, interval, concurrency)
  if not host.planned or host.backoff or host.dead then return false end
  local set, by_latency = rates(host, now, interval, concurrency, 0)
  if host.parked_until < now + LONG_PARK then
    host.planned = nil
  elseif min(set, by_latency) > host.planned * 1.1 then
    host.planned = nil
    return true
  end
  return false
end
