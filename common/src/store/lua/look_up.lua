-- The state of each of these tasks in this run.
local SKIPPED_FOR = { ['.0'] = 'robots', ['.00'] = 'dropped' }

---@type fun(key: string): table
local function standing(key)
  local value = call('HGET', place(key))
  local number = value and tonumber(value)
  if not value then
    local source = call('HGET', run_prefix .. 'redirects', key)
    return { state = source and 'done' or 'unknown', fetched_as = source or nil }
  end
  if not number then return { state = 'failed' } end
  if number >= 0 then
    local reason = SKIPPED_FOR[value:match('%.0+$') or '']
    return { state = reason and 'skipped' or 'done', reason = reason, has_record = not reason and value ~= NO_TASK }
  end
  if select(2, unqueued(number)) == MISSING then return { state = 'missing' } end
  local owner = call('GET', prefix .. 'lease:' .. key)
  return { state = owner and call('EXISTS', prefix .. 'holder:' .. owner:match('^(.*):')) == 1 and 'in_flight' or 'queued' }
end

local standings = {}
for i, key in ipairs(input) do standings[i] = standing(key) end
return cmsgpack.pack(standings)
