-- One worker's round is the files of this folder, in the order that round.rs gives. A round whose answer was lost can
-- be sent again, and changes nothing the second time. This part keeps the worker's leases and slots alive.
local holder, DAY = input.holder, '86400000'

local last_number = tonumber(call('GET', prefix .. 'round:' .. holder)) or 0
if input.number < last_number then return redis.error_reply('STALE this round was overtaken') end
-- The first write is one that a full Redis refuses, so that a round happens wholly or not at all.
call('SET', prefix .. 'holder:' .. holder, 1, 'PX', input.lease_time)
adopt_run(input.run)
if input.number > last_number + 1 then
  -- Redis forgot rounds, so leases and slots that were given back may have risen again. They end with this name.
  call('DEL', prefix .. 'holder:' .. holder)
  if run > 0 then note_data_loss() end
  return cmsgpack.pack({ forgotten = true, run = run, answers = {}, granted = {} })
end
call('SET', prefix .. 'round:' .. holder, input.number, 'PX', DAY)
local is_repeat = input.number == last_number
if run == 0 and #input.claimed > 0 then start_run() end

local living = { [holder] = true }
---@type fun(name: string): boolean
local function is_alive(name)
  if living[name] == nil then living[name] = call('EXISTS', prefix .. 'holder:' .. name) == 1 end
  return living[name]
end
