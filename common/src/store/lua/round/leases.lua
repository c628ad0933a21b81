-- Leases. One holds `HOLDER:SERIAL`, and counts while that holder is alive; or `kept:TOKEN` for a task that was put
-- aside between two requests, so that no other copy starts it afresh.
local LEASE = prefix .. 'lease:'
-- After two deaths a task runs alone in its worker, and three more convict it.
local SUSPECT_AFTER, CRASHED_AFTER = 2, 5

---@type fun(key: string, owner: string, kept_for: string?, time: integer?)
local function release(key, owner, kept_for, time)
  if call('GET', LEASE .. key) ~= owner then return end
  if kept_for then call('SET', LEASE .. key, 'kept:' .. kept_for, 'PX', time) else call('DEL', LEASE .. key) end
end

for row in each_release() do
  release(row.key, row.owner, row.kept_for, row.time)
  -- Its robots.txt has redirected to a busy host. The origin's other tasks would only follow it there.
  if row.robots_aside then call('SET', prefix .. 'robots-lock:' .. row.robots_aside, row.key, 'PX', row.time) end
end
if is_repeat then
  -- The worker never heard of the leases that this round granted the first time.
  for claim in each_claim() do
    if not claim.has_lease then release(claim.key, claim.owner) end
  end
end

-- `state` is the task's ledger entry. Returns nothing if the lease is now the claim's; 'crashed' if it is, for a task
-- that has killed too many workers; and 'leased' or 'suspect' if it is not.
---@type fun(claim: table, bucket: string, field: string, state: integer): string?
local function take_lease(claim, bucket, field, state)
  local key, depth, level, deaths = LEASE .. claim.key, unqueued(state)
  local other = call('SET', key, claim.owner, 'NX', 'GET', 'PX', DAY)
  if other and other ~= 'kept:' .. claim.token then
    local name = other:match('^(.*):')
    if name == 'kept' or is_alive(name) then return 'leased' end
    deaths = min(deaths + 1, 7)
    call('HSET', bucket, field, queued(depth, level, deaths))
  end
  if other then call('SET', key, claim.owner, 'PX', DAY) end
  if deaths >= CRASHED_AFTER then return 'crashed' end
  if deaths >= SUSPECT_AFTER and not claim.alone then
    call('DEL', key)
    return 'suspect'
  end
end

-- Whoever fetches a robots.txt for the fleet holds its lock for as long as they hold their task's lease.
---@type fun(origin: string, claim: table)
local function lock_robots(origin, claim)
  call('SET', prefix .. 'robots-lock:' .. origin, claim.key .. claim.owner, 'PX', 3600000)
end

-- Also returns, if the other task has been put aside meanwhile, for how long.
---@type fun(origin: string, claim: table): boolean, number?
local function is_robots_locked(origin, claim)
  local lock = call('GET', prefix .. 'robots-lock:' .. origin)
  if not lock or lock:sub(1, #claim.key) == claim.key then return false end
  local key, owner = lock:sub(1, #claim.key), lock:sub(#claim.key + 1)
  if owner == '' then return true, call('PTTL', prefix .. 'robots-lock:' .. origin) end
  return call('GET', LEASE .. key) == owner and is_alive(owner:match('^(.*):'))
end
