// A driver takes a second or two over each pipeline. A rehearsal collects that work, and spreads it over the cores.
#pragma once

#include "tuner-table.h"

#include <atomic>
#include <future>
#include <utility>
#include <vector>

class rehearsal {
public:
    static void begin() {
        ggml_tuner_rehearse([](void (*work)(void *), void * data) { due.emplace_back(work, data); });
    }

    // Gives the number of jobs.
    static size_t finish(int threads) {
        ggml_tuner_rehearse(nullptr);
        const auto                     jobs = std::exchange(due, {});
        std::atomic<size_t>            next{ 0 };
        std::vector<std::future<void>> running;
        for (int thread = 0; thread < threads; ++thread) {
            running.push_back(std::async(std::launch::async, [&] {
                for (size_t at; (at = next++) < jobs.size();) {
                    jobs[at].first(jobs[at].second);
                }
            }));
        }
        for (auto & one : running) {
            one.get();
        }
        return jobs.size();
    }

private:
    static inline std::vector<std::pair<void (*)(void *), void *>> due;
};
