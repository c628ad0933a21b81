-- A host's limits: how fast it may be asked. The files of the gate are plain functions of one host's state and the
-- time, and docs/gate.md explains them. Times are milliseconds; rates are per millisecond.
--
-- Its part of the state, where anything unset is nil:
--   expires                  when the whole state may be forgotten
--   last                     when the latest request was allowed to go
--   slots                    requests in flight, by holder
--   moved, latency           when a slot last came back; how long one is usually held
--   delay, delay_until       the longest Crawl-delay of the host's origins, and when a shorter one may replace it
---@alias Gate { slots: table<string, integer>, lines: table<integer, Line>?, dead: string?, [string]: number? }

-- A shorter wait happens in the worker's memory, and a longer one in the broker.
local HORIZON = 2000
local UNLIMITED = 1000

-- `delay` is nil from a worker that ignores robots.txt.
---@type fun(host: Gate, now: number, delay: number?)
local function note_delay(host, now, delay)
  if not delay or delay >= (host.delay or 0) or now > (host.delay_until or 0) then
    host.delay = delay and delay > 0 and delay or nil
    host.delay_until = host.delay and now + 600000 + 2 * delay
  end
end

-- The rate that the user set, the rate that the host's latency allows, and the rate at this very moment.
---@type fun(host: Gate, now: number, interval: number, concurrency: integer, busy: integer): number, number, number
local function rates(host, now, interval, concurrency, busy)
  local set = interval > 0 and 1 / interval or UNLIMITED
  local by_latency = concurrency > 0 and host.latency and concurrency / max(host.latency, 0.001) or UNLIMITED
  -- A short stall may be a worker's own slow sync, and to park tasks for that would cost them their order.
  local still = concurrency > 0 and busy >= concurrency and now - (host.moved or now) or 0
  local stall = still > HORIZON and still / concurrency or 0
  return set, by_latency, min(set, by_latency, 1 / max(host.gap or 0, host.backoff or 0, stall, 0.001))
end

-- When the next request may go.
---@type fun(host: Gate, interval: number): number
local function next_start(host, interval)
  return max((host.last or 0) + max(interval, host.gap or 0), host.blocked or 0)
end

-- How often a worker asks again for a claim that waits for a slot.
---@type fun(host: Gate): number
local function poll_time(host)
  return min(max((host.latency or 100) / 4, 10), 100)
end
