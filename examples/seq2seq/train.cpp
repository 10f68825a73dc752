#include "examples/seq2seq/train.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include <wick/capture.h>
#include <wick/optim.h>
#include <wick/watch.h>

#include "examples/stopwatch.h"

namespace seq2seq {
namespace {

using namespace wick;

/// Pairs are padded to a few lengths, so that each length's step can be one CUDA graph: 4, 6, 8, 10, 12, 16, 20, 26...
int64_t padded_length(int64_t length) {
  int64_t padded = 4;
  while (padded < length) padded += std::max<int64_t>(2, padded / 6 * 2);
  return padded;
}

/// The pairs of one padded length, on the device. A row has that many symbols of the source, and then one more of the
/// target, which has a boundary at each end.
struct Bucket {
  Tensor rows;
  int64_t batch_size;
  int64_t batches;  ///< Each epoch leaves out the few rows that fill no batch.
};

std::vector<Bucket> make_buckets(const Translator& translator, const Corpus& corpus, int64_t batch_size) {
  std::map<int64_t, Ids> by_length;
  for (size_t i = 0; i < corpus.sources.size(); ++i) {
    Ids source = translator.source.encode(corpus.sources[i]), target = translator.target.encode(corpus.targets[i]);
    target.push_back(Vocabulary::boundary);
    const int64_t length = padded_length(std::max(std::ssize(source), std::ssize(target)));
    source.resize(length, Vocabulary::padding);
    source.push_back(Vocabulary::boundary);
    target.resize(length, Vocabulary::padding);
    for (const Ids& part : {source, target})
      by_length[length].insert(by_length[length].end(), part.begin(), part.end());
  }
  std::vector<Bucket> buckets;
  for (const auto& [length, ids] : by_length) {
    const Tensor rows = tensor(ids, translator.network.placement().device).view({-1, 2 * length + 1});
    // Lines of more than 32 symbols come in smaller batches, so that their memory stays bounded.
    const int64_t most = std::clamp<int64_t>(batch_size * 32 / length, 1, batch_size);
    const int64_t batches = (rows.size(0) + most - 1) / most;
    buckets.push_back({rows, rows.size(0) / batches, batches});
  }
  return buckets;
}

std::vector<Tensor> shuffled_batches(const std::vector<Bucket>& buckets) {
  std::vector<Tensor> batches, shuffled;
  for (const auto& [rows, batch_size, count] : buckets) {
    const Tensor mixed = index_select(rows, 0, randperm(rows.size(0), rows.device()));
    for (int64_t i = 0; i < count; ++i) batches.push_back(mixed.narrow(0, i * batch_size, batch_size));
  }
  for (const int64_t i : randperm(std::ssize(batches)).to_vector<int64_t>()) shuffled.push_back(batches[i]);
  return shuffled;
}

}  // namespace

void train(const Translator& translator, const Corpus& corpus, const TrainingOptions& options,
           const std::string& path) {
  const Network& network = translator.network;
  const std::vector<Bucket> buckets = make_buckets(translator, corpus, options.batch_size);
  int64_t batches = 0;
  for (const Bucket& bucket : buckets) batches += bucket.batches;
  double symbols_per_batch = 0;
  for (const std::string& line : corpus.targets) {
    symbols_per_batch += static_cast<double>(translator.target.split(line).size() + 1) / static_cast<double>(batches);
  }

  const std::vector<Tensor> parameters = network.parameters();
  optim::AdamW optimizer(parameters, {.lr = options.lr, .weight_decay = 0.05});
  const int64_t steps = options.epochs * batches, rising = steps / 20;
  optim::Schedule schedule(optimizer, optim::warm_up(rising, optim::cosine(steps - rising)));
  const auto step = capture(
      [&](const Tensor& rows) {
        const int64_t length = rows.size(1) / 2;
        const Tensor columns = rows.t().contiguous();
        optimizer.zero_grad();
        // One divisor for all batches gives each symbol the same weight.
        Tensor loss = network.loss(columns.slice(0, 0, length), columns.slice(0, length)) / symbols_per_batch;
        loss.backward();
        optim::clip_grad_norm_(parameters, 1.0);
        optimizer.step();
        schedule.step();
        return loss;
      },
      {.max_graphs = static_cast<int>(buckets.size())});

  for (int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    const std::string title = "epoch " + std::to_string(epoch) + "/" + std::to_string(options.epochs);
    const example::Stopwatch clock;
    ProgressBar bar(title, batches);
    Tensor total = zeros({}, network.placement().device);
    for (const Tensor& rows : shuffled_batches(buckets)) {
      const Tensor loss = step(rows);
      total += loss;
      bar.show("loss", loss);
      bar.advance();
    }
    const double loss = total.item<double>() / static_cast<double>(batches);
    bar.clear();
    if (!std::isfinite(loss)) throw std::runtime_error("the loss is no longer finite in " + title + "; lower --lr.");
    translator.save(path);
    std::printf("%s  loss %.4f  %.0f lines/s\n", title.c_str(), loss,
                static_cast<double>(corpus.sources.size()) / clock.seconds());
    std::fflush(stdout);
  }
}

}  // namespace seq2seq
