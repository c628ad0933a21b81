-- Leases, in one hash, which a round reads and writes once. One holds `HOLDER:SERIAL`, and counts while that holder is
-- alive; or `kept:TOKEN:UNTIL` for a task that was put aside between two requests, so that no other copy starts it afresh.
local LEASES = run_prefix .. 'leases'
-- After two deaths a task runs alone in its worker, and three more convict it.
local SUSPECT_AFTER, CRASHED_AFTER = 2, 5

---@type fun(key: string, owner: string, kept_for: string?, time: integer?)
local function release(key, owner, kept_for, time)
  if call('HGET', LEASES, key) ~= owner then return end
  if kept_for then call('HSET', LEASES, key, string.format('kept:%s:%d', kept_for, now + time)) else call('HDEL', LEASES, key) end
end

for row in each_release() do
  release(row.key, row.owner, row.kept_for, row.time)
  -- Its robots.txt has redirected to a busy host. The origin's other tasks would only follow it there.
  if row.robots_aside then call('SET', prefix .. 'robots-lock:' .. row.robots_aside, row.key, 'PX', row.time) end
end
if is_repeat then
  -- The worker never heard of the leases that this round granted the first time.
  local next_claim = each_claim()
  for _, key in ipairs(input.claimed) do
    local claim = next_claim()
    if not claim.has_lease then release(key, claim.owner) end
  end
end
call_many('HDEL', LEASES, input.ended)

-- Who held each claim's lease before this round; and who has taken one in it, by key and as the fields to write.
local owners, taken, new_leases = call_many('HMGET', LEASES, input.claimed), {}, {}

local function save_leases()
  call_many('HSET', LEASES, new_leases)
  keep_quick(LEASES, #new_leases / 2)
end

-- `state` is the task's ledger entry. Returns nothing if the lease is now the claim's; 'crashed' if it is, for a task
-- that has killed too many workers; and 'leased' or 'suspect' if it is not.
---@type fun(claim: table, bucket: string, field: string, state: integer): string?
local function take_lease(claim, bucket, field, state)
  local key, other, depth, level, deaths = claim.key, owners[claim.number], unqueued(state)
  if taken[key] then return 'leased' end
  if other then
    local token, kept_until = other:match('^kept:(%d+):(%d+)$')
    if token then
      if token ~= claim.token and tonumber(kept_until) > now then return 'leased' end
    elseif is_alive(other:match('^(.*):')) then
      return 'leased'
    else
      deaths = min(deaths + 1, 7)
      call('HSET', bucket, field, queued(depth, level, deaths))
    end
  end
  if deaths >= SUSPECT_AFTER and deaths < CRASHED_AFTER and not claim.alone then
    call('HDEL', LEASES, key)
    return 'suspect'
  end
  local last = #new_leases
  taken[key], new_leases[last + 1], new_leases[last + 2] = claim.owner, key, claim.owner
  if deaths >= CRASHED_AFTER then return 'crashed' end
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
  return (taken[key] or call('HGET', LEASES, key)) == owner and is_alive(owner:match('^(.*):'))
end
