-- A host's health: what its answers say about slowing down, backing off and giving up.
--
-- Its part of the state:
--   gap, slowed              the time between requests in a passing slowdown, and when that was last raised
--   blocked                  no request before this time
--   fails, since, failed     failures in a row, the first one's time and the last one's
--   why                      the last one's reason
--   backoff                  the pause between probes of a host that is down
--   dead, dead_in            why it was given up on, and in which run
--   vouched                  until when failures are the pages' own, because a check was answered
--   checked                  a check has failed since the host went down
--
-- A check is a request for a URL that the host has answered before. It tells a host that is down from a few bad pages.
---@alias Report { kind: 'answered'|'unreachable'|'slow_down', of: 'page'|'host'|'check', held: number, retry_after: number, reason: string? }

local DOWN_AFTER = 3
local VOUCHED_FOR = 60000
-- So many failures in a row are not a few bad pages, whatever a check says: it may be a cache that answers it.
local MANY = 500

-- Whether the next request should be a check: of a 'page' if the worker knows one, or of 'any' URL in any case.
---@type fun(host: Gate, now: number, give_up: number): string?
local function check_due(host, now, give_up)
  if not host.backoff or host.dead or host.fails >= MANY then return nil end
  if now - host.since >= give_up then return 'any' end
  return not host.checked and (host.vouched and 'any' or 'page') or nil
end

---@type fun(host: Gate, now: number, give_up: number, report: Report): boolean
local function note_failure(host, now, give_up, report)
  -- A streak that nobody has tried to end for minutes says nothing about the host today.
  if not host.fails or not host.dead and now - max(host.failed, host.blocked or 0) > 120000 + (host.delay or 0) then
    host.fails, host.since, host.backoff, host.vouched, host.checked = 0, now, nil, nil, nil
  end
  host.fails, host.failed, host.checked = host.fails + 1, now, host.checked or report.of == 'check' or nil
  host.why = report.reason
  local may_be_the_page = report.of == 'page' and host.fails < MANY and not host.dead
  if host.fails < DOWN_AFTER or may_be_the_page and (host.vouched or 0) > now then return false end
  if now - host.since >= give_up and not may_be_the_page then
    local was_dead = host.dead
    host.dead, host.blocked = report.reason, max(host.blocked or 0, now + 60000)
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
---@type fun(host: Gate, now: number, interval: number, give_up: number, report: Report): boolean
local function note_report(host, now, interval, give_up, report)
  host.moved = now
  if report.kind == 'answered' and report.of == 'check' then
    if host.fails then host.since, host.vouched, host.backoff, host.checked = now, now + VOUCHED_FOR, nil, nil end
    return false
  end
  if report.kind == 'answered' then
    host.latency = host.latency and host.latency * 0.8 + report.held * 0.2 or report.held
    host.fails, host.since, host.failed, host.backoff, host.vouched, host.checked = nil, nil, nil, nil, nil, nil
    host.why = nil
    if host.dead then host.dead, host.blocked = nil, nil end
    host.gap = host.gap and host.gap * 0.8 > max(interval, 10) and host.gap * 0.8 or nil
    return false
  end
  if report.kind == 'slow_down' and report.retry_after > 0 then
    host.blocked = max(host.blocked or 0, now + report.retry_after)
  elseif report.kind == 'slow_down' and now - report.held >= (host.slowed or 0) then
    -- Only a request that was sent after the last slowdown shows that it was not enough.
    host.gap, host.slowed = max(interval, min(max(host.gap or 0, interval, 50) * 2, 30000)), now
  end
  return note_failure(host, now, give_up, report)
end
