-- The ledger: 131,072 small hashes a run. A key's first five characters name the hash, and the rest its field.
-- A value is a negative number while the task is queued, its depth once it is done, and 'f' with the token of the
-- failed copy once it has failed.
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
  return floor(packed / 128), floor(packed / 8) % 16, packed % 8
end

local counts, levels, backlog = {}, {}, {}

---@type fun(name: string)
local function count(name)
  counts[name] = (counts[name] or 0) + 1
end

---@type fun(host: string, level: integer, change: integer)
local function count_open(host, level, change)
  levels[level] = (levels[level] or 0) + change
  backlog[host] = (backlog[host] or 0) + change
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
  call('HINCRBY', META, 'activity', 1)
end

-- Whether a task at `depth` is news to a ledger that holds `value`. Under a depth limit, a page found again nearer
-- the seed is, or its children would be missed.
---@type fun(value: string|integer|false, depth: integer, revisit: boolean): boolean
local function is_news(value, depth, revisit)
  if not value then return true end
  local number = revisit and tonumber(value)
  return number and (number < 0 and unqueued(number) or number) > depth or false
end

-- Producers learn from the workers whether there is a depth limit.
---@type fun(): boolean
local function fleet_revisits()
  return call('HGET', META, 'revisit') == '1'
end

-- Marks a task queued, if it is news. Returns the entry's value afterwards.
---@type fun(bucket: string, field: string, value: string|integer|false, host: string, depth: integer, level: integer, revisit: boolean): string|integer
local function enter(bucket, field, value, host, depth, level, revisit)
  if not is_news(value, depth, revisit) then return value end
  local deaths = 0
  if value and tonumber(value) < 0 then
    local _
    _, level, deaths = unqueued(tonumber(value))
  else
    count_open(host, level, 1)
  end
  value = queued(depth, level, deaths)
  call('HSET', bucket, field, value)
  return value
end

-- A forced task has an entry of its own. It also stands in for the unforced task, so that links do not fetch that again.
---@type fun(unforced_key: string?)
local function stand_in_for(unforced_key)
  if unforced_key then
    local bucket, field = place(unforced_key)
    call('HSETNX', bucket, field, 0)
  end
end
