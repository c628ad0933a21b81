-- Starts every script. A script takes the crawl's key prefix and one MessagePack value, and answers with another.
local call, floor, min, max = redis.call, math.floor, math.min, math.max
local prefix, input = ARGV[1], cmsgpack.unpack(ARGV[2])
local META = prefix .. 'meta'
local clock = call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local stored = call('HMGET', META, 'format', 'run')
if (tonumber(stored[1]) or 0) > FORMAT then
  return redis.error_reply('NEWERFORMAT ' .. stored[1])
end
local run = tonumber(stored[2]) or 0
local run_prefix = prefix .. 'run:' .. run .. ':'

local function set_run(name)
  call('HSET', META, 'format', FORMAT, 'run', name)
  run, run_prefix = name, prefix .. 'run:' .. name .. ':'
end

-- Tasks and processes carry the run's name. If one knows a later run than Redis does, Redis has lost data.
local function adopt_run(known)
  if known > run then
    set_run(known)
    call('HSET', META, 'lost', 1)
  end
end

local function start_run()
  set_run(max(floor(now / 1000), run + 1))
end

local function numbers(key)
  local flat, map = call('HGETALL', key), {}
  for i = 1, #flat, 2 do map[flat[i]] = tonumber(flat[i + 1]) end
  return map
end
