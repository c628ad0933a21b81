-- What the ledger and the gate know of each of these hosts.
local hosts = {}
for i, name in ipairs(input) do
  local packed = call('HGET', GATES, name)
  local host = packed and cmsgpack.unpack(packed) or {}
  hosts[i] = {
    host = name, backlog = tonumber(call('HGET', run_prefix .. 'backlog', name)) or 0,
    latency_ms = host.latency, crawl_delay_ms = host.delay, slowed_ms = host.gap,
    blocked_ms = max(0, (host.blocked or 0) - now), down = host.backoff ~= nil,
    failing = host.fails and (host.backoff or not host.latency) and host.why or nil,
    given_up = host.dead ~= nil and host.dead_in == run, has_parked = (host.parked_until or 0) > now,
  }
end
return cmsgpack.pack(hosts)
