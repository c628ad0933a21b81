-- Says of each link whether the queues have room for it. It has if fewer than `most` tasks are ahead of it; a host that
-- has few may go on to twice that, so that one slow host's backlog keeps no other out.
local FEW = 100
local open, backlog, room = numbers(run_prefix .. 'open'), {}, {}
-- The ledger also counts tasks that are in no queue.
local ahead = { [11] = -input.elsewhere }
for level = 10, 0, -1 do ahead[level] = ahead[level + 1] + (open[tostring(level)] or 0) end
for link in each_link() do
  backlog[link.host] = backlog[link.host] or tonumber(call('HGET', run_prefix .. 'backlog', link.host)) or 0
  local fits = ahead[link.level] < input.most * (backlog[link.host] < FEW and 2 or 1)
  if fits then
    backlog[link.host] = backlog[link.host] + 1
    for level = 0, link.level do ahead[level] = ahead[level] + 1 end
  end
  room[#room + 1] = fits
end
return cmsgpack.pack(room)
