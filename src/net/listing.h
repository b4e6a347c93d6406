// Lists the files in the subfolders of an S3 prefix, page by page and all subfolders at once.
// Not thread-safe.
#pragma once

#include <deque>

#include "net/downloads.h"

namespace ringloader::net {

class S3Listing {
 public:
  S3Listing(std::shared_ptr<Storage> storage, std::string_view root);

  /// Waits for one page, and returns whether all are there or there is a problem.
  bool advance(std::chrono::nanoseconds timeout);

  struct Folder {
    std::string name;
    std::vector<std::string> files = {};  ///< As URLs.
  };
  /// In the order of torchvision's ImageFolder, once it is done.
  std::vector<Folder> folders;
  std::optional<Problem> problem;

  std::size_t folders_done = 0;
  std::size_t files_found = 0;

 private:
  struct Page {
    std::optional<std::size_t> folder;  ///< Empty for the root.
    std::string token;
    std::shared_ptr<Download> download;
  };
  void ask(std::optional<std::size_t> folder, const std::string& token);
  void read(const Page& page, std::string_view xml);

  std::shared_ptr<Downloads> downloads_;
  std::string bucket_;  ///< As a URL that ends in a slash.
  std::string prefix_;
  std::deque<Page> pages_;
};

}  // namespace ringloader::net
