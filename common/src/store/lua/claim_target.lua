-- Claims the target of a redirect. `targets` holds the task that has each, or PASSAGE for a URL that itself leads on.
-- Any task may go through a passage: where it leads can depend on who comes, and a loop must end in a failure.
local TARGETS, PASSAGE = run_prefix .. 'targets', '*'
call('HSET', TARGETS, input.from, PASSAGE)
local owner = call('HGET', TARGETS, input.to)
if owner == PASSAGE or owner == input.task or input.to == input.task then return cmsgpack.pack('go') end

---@type fun(task: string|false|nil): boolean
local function is_open(task)
  return task and (tonumber(call('HGET', place(task))) or 0) < 0
end

local bucket, field = place(input.to)
local value = call('HGET', bucket, field)
if not value then
  if is_open(input.parent) then return cmsgpack.pack('early') end
  call('HSET', bucket, field, '0' .. max(input.depth, 1))
  call('HSET', TARGETS, input.to, input.task)
  return cmsgpack.pack('go')
end
if is_news(value, input.depth, fleet_revisits()) then return cmsgpack.pack('go') end
if input.insists and not owner and is_open(input.to) then
  call('HSET', TARGETS, input.to, input.task)
  return cmsgpack.pack('go')
end
return cmsgpack.pack(is_open(owner or input.to) and 'undecided' or 'taken')
