-- Everything that Redis knows of the crawl as a whole.
local silent = call('ZCOUNT', PRODUCERS, 0, floor(now))
local reports, open, by_level = {}, {}, numbers(run_prefix .. 'open')
for i, worker in ipairs(live_workers()) do reports[i], worker.report.seen = worker.report, floor(worker.seen) end
for level = 0, 10 do open[level + 1] = by_level[tostring(level)] or 0 end
local counts = numbers(run_prefix .. 'counts')
local paused, drops, open_ticks = in_force()
return cmsgpack.pack({
  drops = drops, open_ticks = open_ticks, doubts_letters = meta_number('doubts_letters') == 1,
  run = run, open = open, fetched = counts.fetched or 0, skipped = counts.skipped or 0, failed = counts.failed or 0,
  activity = meta_number('activity'), lost = meta_number('lost') == 1, paused = paused,
  limits = call('HGET', META, 'limits') or nil, workers = reports, producers = call('ZCARD', PRODUCERS) - silent,
  silent_producers = silent, packed = by_level.packed or 0, forgot = run > 0 and meta_number('forgot') == run,
  missing = counts.missing or 0, missing_letters = counts.missing_letters or 0, explained = call('HLEN', prefix .. 'why'),
  now = floor(now), previous = meta_number('previous'), revived = counts.revived or 0,
  rules = call('HGET', META, 'rules') or nil, under_review = tonumber(call('GET', prefix .. 'under-review')) or 0,
})
