-- The state of each of these tasks in this run.
-- In a run that an older Leveret began, a page that was only marked done reads like one that was fetched.
local tells_marks = call('HEXISTS', META, 'previous') == 1

---@type fun(key: string): table
local function standing(key)
  local value = call('HGET', place(key))
  local number = value and tonumber(value)
  if not value or value ~= NO_TASK and is_no_task(value) then
    local source = call('HGET', run_prefix .. 'redirects', key)
    return { state = (source or value) and 'done' or 'unknown', fetched_as = source or nil }
  end
  if not number then return { state = 'failed' } end
  if number >= 0 then
    local reason = SKIPS[#(value:match('%.(0+)$') or '')]
    return { state = reason and 'skipped' or 'done', reason = reason, has_record = tells_marks and not reason and value ~= NO_TASK }
  end
  if select(2, unqueued(number)) == MISSING then return { state = 'missing' } end
  local owner = call('HGET', run_prefix .. 'leases', key)
  return { state = owner and call('EXISTS', prefix .. 'holder:' .. owner:match('^(.*):')) == 1 and 'in_flight' or 'queued' }
end

local standings = {}
for i, key in ipairs(input) do standings[i] = standing(key) end
return cmsgpack.pack(standings)
