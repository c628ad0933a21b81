-- The ledger: 131,072 small hashes a run. A key's first five characters name the hash, and the rest its field.
-- A value is one of:
--   a negative number        queued; see `queued`
--   a depth                  done
--   'DEPTH.0', 'DEPTH.00' …  skipped, with a zero for each place of its reason in SKIPS. These too read as a depth
--   '0DEPTH'                 no task of this run, but where one was redirected to
--   '00'                     done, though it was no task of this run: marked so, or stood in for by a forced task
--   'fTOKEN' or 'fTOKEN@T'   failed, as the copy with this token, when failures had last been cleared at T
local NO_TASK = '00'
local SKIPS = { 'robots', 'dropped', 'duplicate', 'login' }
-- In place of its level: the task waits in a pack, or it has left the queues without being done.
local PACKED, MISSING = 14, 15

---@type fun(value: string): boolean
local function is_no_task(value)
  return value:find('^0%d') ~= nil
end

---@type fun(key: string): string, string
local function place(key)
  return run_prefix .. key:sub(1, 5), key:sub(6)
end

---@type fun(depth: integer, level: integer, deaths: integer): integer
local function queued(depth, level, deaths)
  return -(1 + deaths + 8 * level + 128 * depth)
end

-- Returns the depth, the level, and how many workers have died holding the task.
---@type fun(value: string|integer|false): integer, integer, integer
local function unqueued(value)
  local packed = -value - 1
  local low, deaths = packed % 128, packed % 8
  return (packed - low) / 128, (low - deaths) / 8, deaths
end

local counts, levels, backlog = {}, {}, {}

---@type fun(name: string, change: integer?)
local function count(name, change)
  counts[name] = (counts[name] or 0) + (change or 1)
end

---@type fun(host: string, level: integer, change: integer)
local function count_open(host, level, change)
  if level == MISSING then return count('missing', change) end
  if level == PACKED then level = 'packed' else backlog[host] = (backlog[host] or 0) + change end
  levels[level] = (levels[level] or 0) + change
end

-- Counts never go below zero: tasks that were written off may still turn up.
---@type fun(key: string, field: string, change: integer)
local function add(key, field, change)
  if change ~= 0 and call('HINCRBY', key, field, change) <= 0 then call('HDEL', key, field) end
end

local function save_counts()
  for name, change in pairs(counts) do add(run_prefix .. 'counts', name, change) end
  for level, change in pairs(levels) do add(run_prefix .. 'open', level, change) end
  local hosts, changed, emptied = {}, {}, {}
  for host in pairs(backlog) do hosts[#hosts + 1] = host end
  for i, before in ipairs(call_many('HMGET', run_prefix .. 'backlog', hosts)) do
    local after = (before or 0) + backlog[hosts[i]]
    if after > 0 then
      local n = #changed
      changed[n + 1], changed[n + 2] = hosts[i], string.format('%d', after)
    elseif before then
      emptied[#emptied + 1] = hosts[i]
    end
  end
  call_many('HSET', run_prefix .. 'backlog', changed)
  call_many('HDEL', run_prefix .. 'backlog', emptied)
  keep_quick(run_prefix .. 'backlog', #changed / 2)
  call('HINCRBY', META, 'activity', 1)
end

-- Whether a task at `depth` is news to a ledger that holds `value`. Under a depth limit, a page found again nearer
-- the seed is, or its children would be missed.
---@type fun(value: string|integer|false, depth: integer, has_max_depth: boolean): boolean
local function is_news(value, depth, has_max_depth)
  if not value then return true end
  local number = tonumber(value)
  if not number then return false end
  -- A seed gets a record of its own, even if a redirect has led to its page.
  if number >= 0 then return number > depth and (has_max_depth or depth == 0 and is_no_task(value)) end
  local nearest, level = unqueued(number)
  return level == MISSING or has_max_depth and nearest > depth
end

-- The token of the copy that failed, and when failures had last been cleared before that.
---@type fun(value: string): string, integer
local function failed_copy(value)
  local token, time = value:match('^f(%d+)@?(%d*)$')
  return token, tonumber(time) or 0
end

-- Producers learn from the workers whether there is a depth limit.
---@type fun(): boolean
local function fleet_has_max_depth()
  return call('HGET', META, 'revisit') == '1'
end

-- Marks a task queued, if it is news or has come out of its pack. Returns the entry's value afterwards.
---@type fun(bucket: string, field: string, value: string|integer|false, host: string, depth: integer, level: integer, has_max_depth: boolean): string|integer
local function enter(bucket, field, value, host, depth, level, has_max_depth)
  local number, nearest, counted_as, deaths = value and tonumber(value), depth, nil, 0
  if number and number < 0 then nearest, counted_as, deaths = unqueued(number) end
  -- Nearly every task that is claimed is in the ledger as queued.
  if counted_as and counted_as < PACKED and not has_max_depth then return number end
  local is_unpacked = counted_as == PACKED and level ~= PACKED
  if not is_unpacked and not is_news(value, depth, has_max_depth) then return value end
  if counted_as and counted_as < PACKED then
    level = counted_as
  else
    if counted_as then count_open(host, counted_as, -1) end
    count_open(host, level, 1)
  end
  value = queued(is_unpacked and min(nearest, depth) or depth, level, deaths)
  call('HSET', bucket, field, value)
  return value
end

-- A forced task has an entry of its own. It also stands in for the unforced task, so that links do not fetch that again.
---@type fun(unforced_key: string?)
local function stand_in_for(unforced_key)
  if unforced_key then
    local bucket, field = place(unforced_key)
    call('HSETNX', bucket, field, NO_TASK)
  end
end
