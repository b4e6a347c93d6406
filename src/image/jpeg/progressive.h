// Decodes a progressive file one row of units at a time, with a reader in each of its scans.
//
// So the coefficients of the whole image are never held. A scan that refines a block has to know
// which of its coefficients are not zero so far. For blocks outside the region only that is kept.
#pragma once

#include "image/jpeg/runs.h"

namespace ringloader::jpeg {

/// A line is what one scan has of one row of blocks, or of units if it has several components.
inline int lines_in_a_row(const Header& header, const Pass& pass) {
  return pass.count > 1 ? 1 : header.sampling_of(pass.components[0]).height;
}

/// An index has a word for the start of each line, in the order in which they are decoded.
std::size_t count_lines(const Header& header);

struct ProgressiveMemory {
  struct Reader {
    std::array<QuickCode, 3> codes;
    Scan scan;
    std::uint64_t checkpoint = 0;
  };
  std::vector<Reader> readers;
  Unstuffer unstuff;
  Buffer scans;
  Buffer coefficients;
  std::vector<std::uint64_t> not_zero;  ///< For each block of a row of units.
};

struct ProgressiveRequest {
  Rect units;
  std::span<const std::uint64_t> index;   ///< With a word for each line, or none.
  std::vector<std::uint64_t>* new_index;  ///< Null unless one is to be made.
};

/// The sink gets each row of the `units`, counted from their top. With an index of another file it
/// stays in bounds, and no more. False if the data that it reads is damaged.
bool decode_progressive(const Header& header, const ProgressiveRequest& request,
                        ProgressiveMemory& memory, const RunSink& sink);

}  // namespace ringloader::jpeg
