-- Says of each task whether the ledger has yet to hear of it: 0 if so, 1 if it is queued, 2 if it has ended.
adopt_run(input.run)
local has_max_depth = input.has_max_depth or fleet_has_max_depth()
local answers = {}
for task in each_task() do
  local value = call('HGET', place(task.key))
  answers[#answers + 1] = is_news(value, task.depth, has_max_depth) and 0 or (tonumber(value) or 0) < 0 and 1 or 2
end
return cmsgpack.pack({ answers = answers, cleared = cleared, open = total_open() })
