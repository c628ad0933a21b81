-- Claims the target of a redirect. `targets` holds the task that has each, or PASSAGE for a URL that itself leads on.
-- Any task may go through a passage: where it leads can depend on who comes, and a loop must end in a failure.
-- A target that the ledger does not know is only reserved, by a lease that a link to it waits for.
local TARGETS, LEASES, PASSAGE, RESERVED_FOR = run_prefix .. 'targets', run_prefix .. 'leases', '*', 30000
call('HSET', TARGETS, input.from, PASSAGE)
local owner = call('HGET', TARGETS, input.to)
if owner == PASSAGE or input.to == input.task then return cmsgpack.pack('go') end

---@type fun(task: string|false|nil): boolean
local function is_open(task)
  return task and (tonumber(call('HGET', place(task))) or 0) < 0
end

local value = call('HGET', place(input.to))
local reserved_until = tonumber((call('HGET', LEASES, input.to) or ''):match('^kept:0:(%d+)$')) or 0
if reserved_until > now and is_open(owner) then
  return cmsgpack.pack(owner == input.task and 'reserved' or 'awaited')
end
if not value then
  if is_open(input.parent) then return cmsgpack.pack('early') end
  call('HSET', LEASES, input.to, string.format('kept:0:%d', now + RESERVED_FOR))
  call('HSET', TARGETS, input.to, input.task)
  return cmsgpack.pack('reserved')
end
if owner == input.task or is_news(value, input.depth, fleet_has_max_depth()) then return cmsgpack.pack('go') end
if input.insists and not owner and is_open(input.to) then
  call('HSET', TARGETS, input.to, input.task)
  return cmsgpack.pack('go')
end
return cmsgpack.pack(is_open(owner or input.to) and 'undecided' or 'taken')
