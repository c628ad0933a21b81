-- Starts every script. A script takes the crawl's key prefix, one MessagePack value and perhaps lists of rows, and
-- answers with another value. script.rs adds a reader for each list: `for row in each_NAME() do … end`.
local call, floor, min, max = redis.call, math.floor, math.min, math.max
-- The prefix is given as a key, which tells a cluster the slot that all of the script's keys are in.
local prefix, input = KEYS[1], cmsgpack.unpack(ARGV[1])
local META, GATES = prefix .. 'meta', prefix .. 'gates'
local clock = call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local stored = call('HMGET', META, 'format', 'run', 'cleared')
if (tonumber(stored[1]) or 0) > FORMAT then
  return redis.error_reply('NEWERFORMAT ' .. stored[1])
end
local run = tonumber(stored[2]) or 0
local run_prefix = prefix .. 'run:' .. run .. ':'
-- When an operator last cleared failures from the ledger. Tasks that are published from then on carry this time.
local cleared = tonumber(stored[3]) or 0

---@type fun(time: integer)
local function set_cleared(time)
  cleared = time
  call('HSET', META, 'cleared', string.format('%d', time))
end

-- `lost` lasts until the queues have stayed empty, and `forgot` for the rest of the run.
local function note_data_loss()
  call('HSET', META, 'lost', 1, 'forgot', run, 'doubts_letters', 1)
  call('HDEL', META, 'orders_whole')
end

---@type fun(name: integer)
local function set_run(name)
  call('HSET', META, 'format', FORMAT, 'run', name)
  run, run_prefix = name, prefix .. 'run:' .. name .. ':'
end

-- Tasks and processes carry the run's name. If one knows a later run than Redis does, Redis has lost data.
---@type fun(known: integer)
local function adopt_run(known)
  if known > run then
    set_run(known)
    note_data_loss()
  end
end

local function start_run()
  call('HSET', META, 'previous', run)
  set_run(max(floor(now / 1000), run + 1))
end

---@type fun(key: string): table<string, number>
local function numbers(key)
  local flat, map = call('HGETALL', key), {}
  for i = 1, #flat, 2 do map[flat[i]] = tonumber(flat[i + 1]) end
  return map
end

---@type fun(): integer
local function total_open()
  local total = 0
  for _, open in pairs(numbers(run_prefix .. 'open')) do total = total + open end
  return total
end

-- The name of the gate that a host's requests pass, which under --limit-by is its group's.
---@type fun(host: string): string
local function gate_of(host)
  return call('HGET', run_prefix .. 'groups', host) or host
end

-- Asks that a host's parked tasks be called back, or with '*' every host's.
---@type fun(host: string)
local function recall(host)
  call('ZADD', prefix .. 'recalls', call('HINCRBY', META, 'recall', 1), host)
end

-- One command for many fields, which costs a fraction of one for each.
---@type fun(command: string, key: string, arguments: string[]): table
local function call_many(command, key, arguments)
  local answers = {}
  for first = 1, #arguments, 2000 do
    local last = min(first + 1999, #arguments)
    local answer = call(command, key, unpack(arguments, first, last))
    if first == 1 then
      answers = answer
    elseif command == 'HMGET' then
      for i = 1, #answer do answers[first + i - 1] = answer[i] end
    end
  end
  return answers
end

-- Redis keeps a small hash as a list, which it searches from the start for each field. That is too slow for one that
-- has `fields` looked up at a time, and a value too long for that form makes it a table for as long as it exists.
---@type fun(key: string, fields: integer)
local function keep_quick(key, fields)
  if fields >= 16 and redis.pcall('OBJECT', 'ENCODING', key) == 'listpack' then
    call('HSET', key, '', ('-'):rep(1024))
    call('HDEL', key, '')
  end
end
