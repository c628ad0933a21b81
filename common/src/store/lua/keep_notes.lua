-- Adds a worker's notes to the run's. All but the hosts' groups are bounded, however large the crawl.
local MOST_REDIRECTS, MOST_LANDINGS, MOST_ITEMS = 100000, 1000, 20

---@type fun(notes: table)
local function keep_notes(notes)
  for name, change in pairs(notes.tallies) do call('HINCRBY', run_prefix .. 'fields', name, change) end
  for name, url in pairs(notes.examples) do call('HSETNX', run_prefix .. 'examples', name, url) end
  if #notes.redirects > 0 and call('HLEN', run_prefix .. 'redirects') < MOST_REDIRECTS then
    for _, redirect in ipairs(notes.redirects) do call('HSETNX', run_prefix .. 'redirects', redirect[1], redirect[2]) end
  end
  for host, group in pairs(notes.groups) do call('HSET', run_prefix .. 'groups', host, group) end
  for url, count in pairs(notes.landings) do call('ZINCRBY', run_prefix .. 'landings', count, url) end
  if next(notes.landings) then call('ZREMRANGEBYRANK', run_prefix .. 'landings', 0, -MOST_LANDINGS - 1) end
  if #notes.items > 0 then
    call('LPUSH', run_prefix .. 'items', unpack(notes.items))
    call('LTRIM', run_prefix .. 'items', 0, MOST_ITEMS - 1)
  end
end
